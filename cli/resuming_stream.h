// A generation stream that continues on another server if its own fails.
#ifndef SHARDWELL_CLI_RESUMING_STREAM_H_
#define SHARDWELL_CLI_RESUMING_STREAM_H_

#include <atomic>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/client.h"

namespace shardwell {

// Streams a request with one choice, and calls `receive` for each response. If the stream breaks,
// it resends the request with the seed and the tokens so far, to whichever of the client's servers
// answers within `resume_timeout`. Until the first response arrives, each server is tried only
// once. If `interrupted` is given and becomes true, it soon returns CANCELLED.
absl::Status StreamAndResume(Client& client, v1::GenerateRequest request,
                             absl::Duration resume_timeout,
                             absl::FunctionRef<void(const v1::GenerateResponse&)> receive,
                             const std::atomic<bool>* interrupted = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_RESUMING_STREAM_H_

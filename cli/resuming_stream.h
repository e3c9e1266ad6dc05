// A generation that outlives its server.
#ifndef SHARDWELL_CLI_RESUMING_STREAM_H_
#define SHARDWELL_CLI_RESUMING_STREAM_H_

#include <atomic>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/client.h"

namespace shardwell {

// Streams a request with one choice. If the stream breaks, it goes on from the seed and the tokens
// so far, on whichever of the client's servers answers within `patience`. Before the first message,
// each server is tried only once. It is CANCELLED soon after any `interrupted` is set.
absl::Status StreamAndResume(Client& client, v1::GenerateRequest request, absl::Duration patience,
                             absl::FunctionRef<void(const v1::GenerateResponse&)> receive,
                             const std::atomic<bool>* interrupted = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_RESUMING_STREAM_H_

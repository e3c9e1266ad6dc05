// Any server with OpenAI's completions or chat completions.
#ifndef SHARDWELL_CLI_BENCH_HTTP_TARGET_H_
#define SHARDWELL_CLI_BENCH_HTTP_TARGET_H_

#include <string>

#include "absl/time/time.h"
#include "base/net/tls.h"
#include "cli/bench/target.h"

namespace shardwell::bench {

struct HttpOptions {
  std::string base_url;
  std::string endpoint;    // A path that ends in /completions.
  std::string model;       // If empty, the first that the server lists.
  std::string extra_body;  // Empty, or a JSON object to lay over each request.
  std::string api_key;
  TlsFiles tls;
  absl::Duration timeout;  // For each request.
};

// Errors name the flags of the options.
absl::StatusOr<Target> OpenHttpTarget(const HttpOptions& options);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_HTTP_TARGET_H_

// Lets `bench` time any server that has OpenAI's completions or chat completions API.
#ifndef SHARDWELL_CLI_BENCH_HTTP_TARGET_H_
#define SHARDWELL_CLI_BENCH_HTTP_TARGET_H_

#include <string>

#include "absl/time/time.h"
#include "base/net/tls.h"
#include "cli/bench/target.h"

namespace shardwell::bench {

struct HttpOptions {
  std::string base_url;
  // The path of the route, which ends in /completions.
  std::string endpoint;
  // The model to ask for. If it is empty, the first model that the server lists is used.
  std::string model;
  // A JSON object to merge into each request, or an empty string.
  std::string extra_body;
  std::string api_key;
  TlsFiles tls;
  // The timeout of each request.
  absl::Duration timeout;
};

// Checks the options, and returns a Target for the server. Errors name the command-line flag at
// fault.
absl::StatusOr<Target> OpenHttpTarget(const HttpOptions& options);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_HTTP_TARGET_H_

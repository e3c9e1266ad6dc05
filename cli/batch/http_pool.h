// Keeps many HTTP requests to one server open on a single thread.
#ifndef SHARDWELL_CLI_BATCH_HTTP_POOL_H_
#define SHARDWELL_CLI_BATCH_HTTP_POOL_H_

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/net/curl.h"
#include "cli/batch/input.h"

namespace shardwell::batch {

// Where a server is, and how to be let in.
struct Endpoint {
  // The scheme, host and port, with no slash at the end.
  std::string url;
  std::string api_key;
  // Whether the environment's proxy is ignored, as it must be for this process's own server.
  bool direct = false;
};

struct HttpAnswer {
  int status_code = 0;
  std::string body;
};

// Sends a GET and waits for its answer, for a few seconds at most.
absl::StatusOr<HttpAnswer> Get(const Endpoint& endpoint, const std::string& path);

// Destroying a pool closes its connections, which cancels its requests. It is not thread-safe.
class HttpPool {
 public:
  struct Ended {
    size_t tag;
    // Network trouble is UNAVAILABLE, and an answer over the limit is OUT_OF_RANGE.
    absl::StatusOr<HttpAnswer> answer;
  };

  HttpPool(Endpoint endpoint, size_t max_answer_bytes);
  HttpPool(const HttpPool&) = delete;
  HttpPool& operator=(const HttpPool&) = delete;
  ~HttpPool();

  // Begins to post a request. The server's log will call it `request_id`, and Wait `tag`.
  void Post(size_t tag, const std::string& request_id, Request request);
  // Moves the open requests on for up to `timeout`, and returns those that have ended.
  std::vector<Ended> Wait(absl::Duration timeout);

 private:
  struct Transfer;

  const Endpoint endpoint_;
  const size_t max_answer_bytes_;
  CURLM* const multi_;
  std::map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_HTTP_POOL_H_

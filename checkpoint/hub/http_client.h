// The two requests that a hub download needs, on libcurl. Network trouble is UNAVAILABLE.
#ifndef SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_
#define SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

struct HttpRequest {
  std::string url;
  std::string bearer_token;  // Never follows a redirect to another host.
};

struct HttpHead {
  int status = 0;
  std::map<std::string, std::string> headers;  // Names in lower case.

  // Empty if absent.
  std::string Header(const std::string& name) const;
};

// Follows redirects, except the one to a CDN, which is where the hub describes a file.
absl::StatusOr<HttpHead> Head(HttpRequest request);

// Passes the body from byte `offset` on to `sink`, even if the server ignores ranges.
absl::Status Get(const HttpRequest& request, uint64_t offset,
                 const std::function<absl::Status(std::string_view)>& sink);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

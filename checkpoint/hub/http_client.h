// The HEAD and GET requests that a hub download needs, made with libcurl. Network errors are
// UNAVAILABLE.
#ifndef SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_
#define SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

// A URL, and the token that authorises a request for it.
struct HttpRequest {
  std::string url;
  std::string
      bearer_token;  // This may be empty. It is not sent on after a redirect to another host.
};

// The status code and headers of a response to HEAD.
struct HttpHeadResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // The names are in lower case.

  // Returns the header with this lower-case name, or an empty string if there is none.
  std::string Header(const std::string& name) const;
};

// Sends a HEAD request, and returns the response whatever its status code. It follows redirects,
// except the hub's redirect to its CDN, because the headers of that one describe the file.
absl::StatusOr<HttpHeadResponse> HttpHead(HttpRequest request);

// Sends a GET request, and passes the body from byte `offset` onwards to `sink`, even if the server
// ignores ranges. An HTTP error status is UNAVAILABLE. An error from `sink` ends the transfer and
// is returned.
absl::Status HttpGet(const HttpRequest& request, uint64_t offset,
                     const std::function<absl::Status(std::string_view)>& sink);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

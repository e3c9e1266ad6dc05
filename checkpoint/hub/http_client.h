// The HEAD and GET requests that a hub download needs, made with libcurl. A failure that may pass
// is UNAVAILABLE: trouble in the network, or HTTP 408, 429 or 5xx.
#ifndef SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_
#define SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardwell {

// A URL, and the token that authorises a request for it.
struct HttpRequest {
  std::string url;
  // This may be empty. It is not sent on after a redirect to another host.
  std::string bearer_token;
  int stall_seconds = 0;  // The request fails once nothing has moved for this long.
};

// The status code and headers of a response to HEAD.
struct HttpHeadResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // The names are in lower case.

  // Returns the header with this lower-case name, or an empty string if there is none.
  std::string Header(const std::string& name) const;
};

// Sends a HEAD request, and returns the response unless it is a failure that may pass. It follows
// redirects, except the hub's redirect to its CDN, because the headers of that one describe the
// file.
absl::StatusOr<HttpHeadResponse> HttpHead(HttpRequest request);

// Sends a GET request, and passes the body from byte `offset` onwards to `sink`, even if the server
// ignores ranges. Any HTTP error status is a failure. An error from `sink` ends the transfer and
// is returned.
absl::Status HttpGet(const HttpRequest& request, uint64_t offset,
                     const std::function<absl::Status(std::string_view)>& sink);

// Returns whether a request failed before it had a connection to the server.
bool IsUnreachable(const absl::Status& failure);

// Returns how long the server asked its client to wait, by `Retry-After` or `RateLimit`.
std::optional<absl::Duration> RequestedWait(const absl::Status& failure);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HTTP_CLIENT_H_

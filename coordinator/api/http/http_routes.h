// The HTTP front end.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_HTTP_ROUTES_H_
#define SHARDWELL_COORDINATOR_API_HTTP_HTTP_ROUTES_H_

#include "absl/time/time.h"
#include "base/net/http_server.h"

namespace shardwell {

class Access;
class AdminService;
class InferenceService;

// Returns the handlers of OpenAI's, Anthropic's and vLLM's routes, and of the administrative ones.
// A stream that is silent for `keep_alive_interval` gets a keep-alive, unless that is zero.
// `access`, `service` and `admin` must outlive the server.
HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service,
                                AdminService& admin, absl::Duration keep_alive_interval);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_HTTP_ROUTES_H_

// The HTTP front end.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_

#include "base/net/http_server.h"

namespace shardwell {

class Access;
class InferenceService;

// Returns the handlers of OpenAI's and vLLM's routes. Errors have OpenAI's shape. `access` and
// `service` must outlive the server.
HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_

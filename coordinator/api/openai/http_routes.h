#ifndef SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_

#include "base/net/http_server.h"
#include "coordinator/api/access.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {

// OpenAI's and vLLM's routes, with OpenAI's error shape. The references must outlive the server.
HttpServer::Handlers HttpRoutes(const Access& access, InferenceService& service);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_HTTP_ROUTES_H_

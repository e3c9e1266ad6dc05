#ifndef SHARDWELL_COORDINATOR_API_HTTP_ROUTES_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ROUTES_H_

#include "coordinator/api/http_server.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {

// /health, /ready, /tokenize, /v1/models and /v1/completions, with OpenAI's error shape.
HttpServer::Handlers HttpRoutes(InferenceService& service);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ROUTES_H_

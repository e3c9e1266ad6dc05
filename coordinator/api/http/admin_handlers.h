// The handlers of the administrative HTTP routes. They are called only for a request that has
// passed Access::CheckAdmin. As with the other handlers, one that returns an error has sent
// nothing. A call that changes the server is answered later, from another thread.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

#include "absl/status/status.h"
#include "coordinator/api/http/http_handlers.h"

namespace shardwell {

// Both answer with the fields of v1::ServerStatus.
absl::Status ServeAdminStatus(HttpExchange& exchange);
absl::Status ServeResize(HttpExchange& exchange);

absl::Status ServeLoadLoraAdapter(HttpExchange& exchange);
absl::Status ServeUnloadLoraAdapter(HttpExchange& exchange);
absl::Status ServeUpdateWeights(HttpExchange& exchange);
absl::Status ServeResetPrefixCache(HttpExchange& exchange);
absl::Status ServeSleep(HttpExchange& exchange);
absl::Status ServeWakeUp(HttpExchange& exchange);
absl::Status ServeIsSleeping(HttpExchange& exchange);

// Returns an error of ServeUpdateWeights, in a shape that both SGLang's and OpenAI's clients read.
Json UpdateWeightsError(const absl::Status& error);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

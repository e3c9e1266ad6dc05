// The handlers of the administrative HTTP routes. They are called only for a request that has
// passed Access::CheckAdmin. As with the other handlers, one that returns an error has sent
// nothing. A call that changes the server is answered later, from another thread.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

#include "absl/status/status.h"
#include "coordinator/api/http/http_handlers.h"

namespace shardwell {

// Both answer with the fields of v1::ServerStatus.
absl::Status ServeAdminStatus(Exchange& exchange);
absl::Status ServeResize(Exchange& exchange);

absl::Status ServeLoadLoraAdapter(Exchange& exchange);
absl::Status ServeUnloadLoraAdapter(Exchange& exchange);
absl::Status ServeUpdateWeights(Exchange& exchange);
absl::Status ServeResetPrefixCache(Exchange& exchange);
absl::Status ServeSleep(Exchange& exchange);
absl::Status ServeWakeUp(Exchange& exchange);
absl::Status ServeIsSleeping(Exchange& exchange);

// Returns an error of ServeUpdateWeights, in a shape that both SGLang's and OpenAI's clients read.
Json UpdateWeightsError(const absl::Status& error);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

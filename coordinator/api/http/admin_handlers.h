// The handlers of the administrative HTTP routes. They are called only for a request that has
// passed Access::CheckAdmin. As with the other handlers, one that returns an error has sent
// nothing.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

#include "absl/status/status.h"
#include "coordinator/api/http/http_handlers.h"

namespace shardwell {

// Both answer with the fields of v1::ServerStatus.
absl::Status ServeAdminStatus(Exchange& exchange);
absl::Status ServeResize(Exchange& exchange);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ADMIN_HANDLERS_H_

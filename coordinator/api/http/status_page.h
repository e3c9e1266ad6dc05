// The handlers of the status page, whose own files are in page/, and of the route that it polls.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_STATUS_PAGE_H_
#define SHARDWELL_COORDINATOR_API_HTTP_STATUS_PAGE_H_

#include <string_view>

#include "absl/status/status.h"
#include "coordinator/api/http/http_handlers.h"

namespace shardwell {

// Returns whether `path` is "/", or "/page/NAME" for one of the page's files.
bool IsPagePath(std::string_view path);
// Answers a path for which IsPagePath holds. The files have no data, so they need no key.
absl::Status ServePageFile(HttpExchange& exchange);

// Answers with the fields of v1::ServerStatus, and with those of v1::ModelInfo in `model_info`.
absl::Status ServeStatus(HttpExchange& exchange);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_STATUS_PAGE_H_

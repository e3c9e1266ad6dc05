// What the errors of all the HTTP APIs share.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_HTTP_ERROR_H_
#define SHARDWELL_COORDINATOR_API_HTTP_HTTP_ERROR_H_

#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "base/json.h"

namespace shardwell {

// A function that returns an error in the shape of one API.
using ErrorShape = Json (*)(const absl::Status&);

int HttpStatusOf(const absl::Status& error);

// Returns `error` with the second name of each pair in place of the first. The request path calls
// fields by their names in a chat completion, and another API may have other names for them.
absl::Status RenameFields(
    const absl::Status& error,
    std::initializer_list<std::pair<std::string_view, std::string_view>> names);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_HTTP_ERROR_H_

// Early returns for absl::Status and absl::StatusOr.
#ifndef SHARDWELL_BASE_STATUS_H_
#define SHARDWELL_BASE_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expr)                                     \
  do {                                                            \
    if (absl::Status status_or_ok = (expr); !status_or_ok.ok()) { \
      return status_or_ok;                                        \
    }                                                             \
  } while (false)

#define SHARDWELL_CONCAT_INNER(a, b) a##b
#define SHARDWELL_CONCAT(a, b) SHARDWELL_CONCAT_INNER(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define SHARDWELL_ASSIGN_OR_RETURN(result, lhs, expr)  \
  auto result = (expr);                                \
  if (!result.ok()) return std::move(result).status(); \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN(lhs, expr) \
  SHARDWELL_ASSIGN_OR_RETURN(SHARDWELL_CONCAT(result_, __LINE__), lhs, expr)

namespace shardwell {

// An INVALID_ARGUMENT error whose message is the concatenation of `parts`.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with "context: " before its message; OK stays OK.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_STATUS_H_

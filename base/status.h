// Early returns for absl::Status and absl::StatusOr, and helpers that build errors.
#ifndef SHARDWELL_BASE_STATUS_H_
#define SHARDWELL_BASE_STATUS_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

// Evaluates an absl::Status, and returns it from the enclosing function unless it is OK.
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

// Evaluates an absl::StatusOr, and returns its error or moves its value into `lhs`, which may be a
// declaration. It expands to several statements, so it cannot be the body of an unbraced `if`.
#define ASSIGN_OR_RETURN(lhs, expr) \
  SHARDWELL_ASSIGN_OR_RETURN(SHARDWELL_CONCAT(result_, __LINE__), lhs, expr)

namespace shardwell {

// Returns an INVALID_ARGUMENT error whose message is the concatenation of `parts`.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns `status` with "context: " before its message, and with its payloads. OK stays OK.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&annotated](std::string_view type, const absl::Cord& payload) {
    annotated.SetPayload(type, payload);
  });
  return annotated;
}

// The type of the payload that names the field of the input at fault.
inline constexpr std::string_view kFieldPayload = "shardwell/field";

// Returns an INVALID_ARGUMENT error about `field`, with the message "`field` " and then `parts`.
template <typename... Parts>
absl::Status InvalidField(std::string_view field, const Parts&... parts) {
  absl::Status status = Invalid("`", field, "` ", parts...);
  status.SetPayload(kFieldPayload, absl::Cord(field));
  return status;
}

// Returns `status` as an error about `field`, with "`field`: " before its message. This replaces
// any inner field that the error was about. OK stays OK.
inline absl::Status AnnotateField(const absl::Status& status, std::string_view field) {
  if (status.ok()) return status;
  absl::Status annotated = Annotate(status, absl::StrCat("`", field, "`"));
  annotated.SetPayload(kFieldPayload, absl::Cord(field));
  return annotated;
}

// Returns the field that an error is about, which the HTTP API reports as `param`.
inline std::optional<std::string> FieldOf(const absl::Status& status) {
  const std::optional<absl::Cord> field = status.GetPayload(kFieldPayload);
  if (!field) return std::nullopt;
  return std::string(*field);
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_STATUS_H_

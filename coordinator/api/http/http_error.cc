// Maps errors to HTTP statuses, and rewrites the names in them.
#include "coordinator/api/http/http_error.h"

#include <optional>
#include <string>

#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace shardwell {

int HttpStatusOf(const absl::Status& error) {
  using Code = absl::StatusCode;
  for (const auto& [code, number] : {std::pair{Code::kInvalidArgument, 400},
                                     {Code::kUnauthenticated, 401},
                                     {Code::kPermissionDenied, 403},
                                     {Code::kNotFound, 404},
                                     {Code::kUnimplemented, 405},
                                     {Code::kFailedPrecondition, 409},
                                     {Code::kOutOfRange, 413},
                                     {Code::kResourceExhausted, 429},
                                     {Code::kUnavailable, 503}}) {
    if (code == error.code()) return number;
  }
  return 500;
}

absl::Status RenameFields(
    const absl::Status& error,
    std::initializer_list<std::pair<std::string_view, std::string_view>> names) {
  std::string message(error.message());
  std::optional<std::string> field = FieldOf(error);
  for (const auto& [from, to] : names) {
    absl::StrReplaceAll({{absl::StrCat("`", from, "`"), absl::StrCat("`", to, "`")}}, &message);
    if (field == from) field = to;
  }
  absl::Status renamed(error.code(), message);
  if (field) renamed.SetPayload(kFieldPayload, absl::Cord(*field));
  return renamed;
}

}  // namespace shardwell

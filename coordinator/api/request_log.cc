// Chooses what a log line may say about an error.
#include "coordinator/api/request_log.h"

#include <string>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

// Returns text that a client chose, cut to a length that suits a log.
std::string Shortened(std::string_view text) {
  constexpr size_t kMaxBytes = 256;
  return ToValidUtf8(text.substr(0, kMaxBytes));
}

// Returns the one of kRefusalCauses that `error` counts as.
std::string_view CauseOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kResourceExhausted:
      return "overload";
    case absl::StatusCode::kOutOfRange:
      return "too_large";
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return "unauthenticated";
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kUnimplemented:
      return "not_found";
    case absl::StatusCode::kUnavailable:
      return "unavailable";
    case absl::StatusCode::kCancelled:
      return "incomplete";
    default:
      return "invalid";
  }
}

std::vector<LogField> FirstFields(std::string_view id, const absl::Status& status) {
  return {{"request_id", Shortened(id)}, {"status", StatusName(status)}};
}

}  // namespace

std::string StatusName(const absl::Status& status) {
  // Clients know a request that is too large by the code that gRPC itself gives it.
  return absl::StatusCodeToString(absl::IsOutOfRange(status) ? absl::StatusCode::kResourceExhausted
                                                             : status.code());
}

LogField Explanation(const absl::Status& error) {
  std::string_view message = error.message();
  if (absl::IsInvalidArgument(error)) {
    if (const std::optional<std::string> field = FieldOf(error))
      return {"field", Shortened(*field)};
    message = message.substr(0, message.find(':'));
  }
  return {"error", Shortened(message)};
}

absl::Status CutError() {
  return absl::UnavailableError(
      "the server is shutting down, and its --shutdown-timeout has cut this request short");
}

void AdminCall::AddText(std::string_view name, std::string_view value) {
  arguments.push_back({name, Shortened(value)});
}

void RequestLog::OnRefused(std::string_view id, std::string_view route,
                           const absl::Status& error) const {
  metrics_.OnRefusal(CauseOf(error));
  if (!enabled_) return;
  std::vector<LogField> fields = FirstFields(id, error);
  fields.push_back({"route", Shortened(route)});
  fields.push_back({"cause", std::string(error == CutError() ? "cut" : CauseOf(error))});
  fields.push_back(Explanation(error));
  LogEvent("request", fields);
}

void RequestLog::OnEnded(std::string_view id, const Outcome& outcome) const {
  if (!enabled_) return;
  std::vector<LogField> fields = FirstFields(id, outcome.status);
  fields.push_back({"prompt_tokens", outcome.usage.prompt_tokens()});
  fields.push_back({"cached_tokens", outcome.usage.cached_tokens()});
  fields.push_back({"completion_tokens", outcome.usage.completion_tokens()});
  fields.push_back({"total_ms", absl::ToInt64Milliseconds(outcome.total_time)});
  if (outcome.time_to_first_token)
    fields.push_back({"first_token_ms", absl::ToInt64Milliseconds(*outcome.time_to_first_token)});
  if (outcome.status == CutError()) {
    fields.push_back({"cause", "cut"});
  } else if (!outcome.status.ok() && !absl::IsCancelled(outcome.status)) {
    fields.push_back(Explanation(outcome.status));
  }
  LogEvent("request", fields);
}

void RequestLog::OnAdminCall(const AdminCall& call, const absl::Status& outcome) const {
  std::vector<LogField> fields = FirstFields(call.id, outcome);
  fields.push_back({"route", call.route});
  fields.insert(fields.end(), call.arguments.begin(), call.arguments.end());
  if (!outcome.ok()) {
    metrics_.OnRefusal(CauseOf(outcome));
    fields.push_back({"cause", std::string(CauseOf(outcome))});
    fields.push_back({"error", Shortened(outcome.message())});
  }
  LogEvent("admin", fields);
}

}  // namespace shardwell

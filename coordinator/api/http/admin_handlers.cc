// Converts between the administrative routes' JSON and the AdminService's messages.
#include "coordinator/api/http/admin_handlers.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "coordinator/api/admin_service.h"
#include "coordinator/api/http/http_responder.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/message_json.h"
#include "coordinator/api/request_memory.h"

namespace shardwell {
namespace {

// Parses a body that may have only these fields. To skip a misspelt one would be to do only part of
// what was asked for.
absl::StatusOr<Json> ReadAdminBody(const HttpCall& call,
                                   std::initializer_list<std::string_view> fields) {
  if (call.body.size() > kMaxAdminBodyBytes) {
    return absl::OutOfRangeError(absl::StrCat(
        "the body of an administrative call may have at most ", kMaxAdminBodyBytes, " bytes"));
  }
  RETURN_IF_ERROR(
      call.memory->TryGrow(MemoryToParse(call.body.size(), CountJsonValues(call.body))));
  ASSIGN_OR_RETURN(Json json, ParseJson(call.body, {.strict = true}));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  for (const auto& [name, value] : SortedMembers(json)) {
    if (std::ranges::count(fields, name) == 0)
      return InvalidField(name, "is not a field of this call, which has ",
                          absl::StrJoin(fields, ", "));
  }
  return json;
}

// Logs a call that has succeeded, and sends its answer. It always returns OK.
absl::Status LogAndSend(const Exchange& exchange, const google::protobuf::Message& answer) {
  exchange.service.log().OnAdminCall(exchange.admin_call, absl::OkStatus());
  exchange.reply->Send(200, kJsonType, DumpJson(MessageToJson(answer)));
  return absl::OkStatus();
}

}  // namespace

absl::Status ServeAdminStatus(Exchange& exchange) {
  return LogAndSend(exchange, exchange.service.GetStatus());
}

absl::Status ServeResize(Exchange& exchange) {
  constexpr std::string_view kRanks = "tensor_parallel_size";
  constexpr std::string_view kGroups = "data_parallel_size";
  ASSIGN_OR_RETURN(const Json body, ReadAdminBody(exchange.call, {kRanks, kGroups}));
  int ranks = 0;
  int groups = 0;
  RETURN_IF_ERROR(ReadField(body, kRanks, &ranks));
  RETURN_IF_ERROR(ReadField(body, kGroups, &groups));
  v1::ResizeRequest request;
  if (Find(body, kRanks) != nullptr) request.set_tensor_parallel_size(ranks);
  if (Find(body, kGroups) != nullptr) request.set_data_parallel_size(groups);
  ASSIGN_OR_RETURN(const v1::ServerStatus status,
                   exchange.admin.Resize(request, exchange.admin_call));
  return LogAndSend(exchange, status);
}

}  // namespace shardwell

// Converts between the administrative routes' JSON and the AdminService's messages. The routes for
// adapters, the prefix cache and sleep have vLLM's shapes, and the one for weights has SGLang's.
#include "coordinator/api/http/admin_handlers.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "coordinator/api/admin_service.h"
#include "coordinator/api/http/http_responder.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/message_json.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/openai/request_fields.h"
#include "coordinator/api/openai/unsupported_fields.h"
#include "coordinator/api/request_memory.h"

namespace shardwell {
namespace {

// Parses a body that may have only these fields. To skip a misspelt one would be to do only part of
// what was asked for. An empty body has no fields.
absl::StatusOr<Json> ReadAdminBody(const HttpCall& call,
                                   std::initializer_list<std::string_view> fields) {
  if (call.body.empty()) return Json();
  if (call.body.size() > kMaxAdminBodyBytes) {
    return absl::OutOfRangeError(absl::StrCat(
        "the body of an administrative call may have at most ", kMaxAdminBodyBytes, " bytes"));
  }
  RETURN_IF_ERROR(
      call.memory->TryGrow(MemoryToParse(call.body.size(), CountJsonValues(call.body))));
  ASSIGN_OR_RETURN(Json json, ParseJson(call.body, {.strict = true}));
  if (!json.is_object()) return Invalid("the body must be a JSON object");
  for (const auto& [name, value] : SortedMembers(json)) {
    if (std::ranges::count(fields, name) > 0) continue;
    return InvalidField(name, "is not a field of this call, which has ",
                        fields.size() == 0 ? "none" : absl::StrJoin(fields, ", "));
  }
  return json;
}

void SendBody(const Json& body, HttpReply& reply) { reply.Send(200, kJsonType, DumpJson(body)); }

// vLLM answers the calls for adapters with a sentence.
void SendBody(const std::string& text, HttpReply& reply) {
  reply.AddHeader("X-Content-Type-Options", "nosniff");
  reply.Send(200, "text/plain; charset=utf-8", text);
}

// Calls a method of the AdminService, and answers with what `write` makes of its response. It
// always returns OK.
template <typename Request, typename Response, typename Write>
absl::Status CallAdmin(const HttpExchange& exchange,
                       void (AdminService::*method)(const Request&, AdminCall,
                                                    AdminService::Answer<Response>),
                       const Request& request, Write write) {
  (exchange.admin.*method)(request, exchange.admin_call,
                           [reply = exchange.reply, shape = exchange.error_shape,
                            write](const absl::StatusOr<Response>& response) {
                             if (!response.ok()) return SendError(response.status(), shape, *reply);
                             SendBody(write(*response), *reply);
                           });
  return absl::OkStatus();
}

// Logs a call that only reads the server's status, and answers with what `write` makes of that.
template <typename Write>
absl::Status SendStatus(const HttpExchange& exchange, Write write) {
  exchange.service.log().OnAdminCall(exchange.admin_call, absl::OkStatus());
  SendBody(write(exchange.service.GetStatus()), *exchange.reply);
  return absl::OkStatus();
}

Json SleepJson(const v1::ServerStatus& status) { return {{"is_sleeping", status.sleeping()}}; }

// Refuses those of SGLang's settings for an update that ask for something else than is done.
absl::Status CheckUpdateSettings(const Json& body) {
  for (const auto& [key, instead] :
       {std::pair{"abort_all_requests", "open requests finish on the old weights"},
        {"is_async", "the call returns once the new weights serve"},
        {"keep_pause", "the new weights serve at once, unless the server is asleep"}}) {
    if (!AsksForNothing(MemberOrNull(body, key)))
      return InvalidField(key, "is not supported: ", instead, "; leave it out");
  }
  const Json& format = MemberOrNull(body, "load_format");
  if (format.is_null() || format == "auto" || format == "safetensors") return absl::OkStatus();
  return InvalidField("load_format", "must be auto or safetensors");
}

}  // namespace

absl::Status ServeAdminStatus(HttpExchange& exchange) {
  return SendStatus(exchange, MessageToJson);
}

absl::Status ServeResize(HttpExchange& exchange) {
  constexpr char kRanks[] = "tensor_parallel_size";
  constexpr char kGroups[] = "data_parallel_size";
  ASSIGN_OR_RETURN(const Json body, ReadAdminBody(exchange.call, {kRanks, kGroups}));
  v1::ResizeRequest request;
  RETURN_IF_ERROR(ReadScalars<int>(body,
                                   {{kRanks, &v1::ResizeRequest::set_tensor_parallel_size},
                                    {kGroups, &v1::ResizeRequest::set_data_parallel_size}},
                                   request));
  return CallAdmin(exchange, &AdminService::Resize, request, MessageToJson);
}

absl::Status ServeLoadLoraAdapter(HttpExchange& exchange) {
  ASSIGN_OR_RETURN(
      const Json body,
      ReadAdminBody(exchange.call, {"lora_name", "lora_path", "load_inplace", "base_model_name"}));
  v1::LoadLoraAdapterRequest request;
  RETURN_IF_ERROR(RequireField(body, "lora_name", request.mutable_name()));
  RETURN_IF_ERROR(RequireField(body, "lora_path", request.mutable_path()));
  RETURN_IF_ERROR(ReadScalars<bool>(
      body, {{"load_inplace", &v1::LoadLoraAdapterRequest::set_replace}}, request));
  return CallAdmin(exchange, &AdminService::LoadLoraAdapter, request,
                   [](const v1::LoraAdapter& adapter) {
                     return absl::StrCat("Success: the adapter ", adapter.name(), " is loaded.\n");
                   });
}

absl::Status ServeUnloadLoraAdapter(HttpExchange& exchange) {
  // The name alone says which adapter is meant, but clients send the other two as well.
  ASSIGN_OR_RETURN(const Json body,
                   ReadAdminBody(exchange.call, {"lora_name", "lora_path", "lora_int_id"}));
  v1::UnloadLoraAdapterRequest request;
  RETURN_IF_ERROR(RequireField(body, "lora_name", request.mutable_name()));
  return CallAdmin(
      exchange, &AdminService::UnloadLoraAdapter, request, [](const v1::LoraAdapter& adapter) {
        return absl::StrCat("Success: the adapter ", adapter.name(), " is unloaded.\n");
      });
}

absl::Status ServeUpdateWeights(HttpExchange& exchange) {
  // The last four tune steps of SGLang's that an update here always takes, or has no need of.
  ASSIGN_OR_RETURN(
      const Json body,
      ReadAdminBody(exchange.call, {"model_path", "weight_version", "load_format",
                                    "abort_all_requests", "is_async", "keep_pause", "flush_cache",
                                    "torch_empty_cache", "recapture_cuda_graph", "token_step"}));
  RETURN_IF_ERROR(CheckUpdateSettings(body));
  v1::UpdateWeightsRequest request;
  RETURN_IF_ERROR(RequireField(body, "model_path", request.mutable_model_path()));
  RETURN_IF_ERROR(ReadField(body, "weight_version", request.mutable_weight_version()));
  return CallAdmin(exchange, &AdminService::UpdateWeights, request,
                   [](const v1::UpdateWeightsResponse& response) -> Json {
                     return {{"success", true},
                             {"message", "the weights have been replaced"},
                             {"num_paused_requests", 0},
                             {"weight_version", response.weight_version()}};
                   });
}

Json UpdateWeightsError(const absl::Status& error) {
  Json body = OpenAiError(error);
  body.as_object()["success"] = false;
  body.as_object()["message"] = error.message();
  return body;
}

absl::Status ServeResetPrefixCache(HttpExchange& exchange) {
  RETURN_IF_ERROR(ReadAdminBody(exchange.call, {}).status());
  return CallAdmin(exchange, &AdminService::ResetPrefixCache, v1::ResetPrefixCacheRequest(),
                   [](const v1::ServerStatus&) { return Json(JsonObject{{"success", true}}); });
}

absl::Status ServeSleep(HttpExchange& exchange) {
  // vLLM takes `level` and `tags` from the query, and some clients put them in the body. They
  // change nothing, since there is one kind of sleep, and one call wakes everything.
  RETURN_IF_ERROR(ReadAdminBody(exchange.call, {"level"}).status());
  return CallAdmin(exchange, &AdminService::Sleep, v1::SleepRequest(), SleepJson);
}

absl::Status ServeWakeUp(HttpExchange& exchange) {
  RETURN_IF_ERROR(ReadAdminBody(exchange.call, {"tags"}).status());
  return CallAdmin(exchange, &AdminService::WakeUp, v1::WakeUpRequest(), SleepJson);
}

absl::Status ServeIsSleeping(HttpExchange& exchange) { return SendStatus(exchange, SleepJson); }

}  // namespace shardwell

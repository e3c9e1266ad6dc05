// Writes the parts of a response that completions and chats share: its envelope, finish reasons and
// usage, and the framing of events.
#include "coordinator/api/openai/openai_writer.h"

#include <ctime>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/utf8.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

Json UsageJson(const v1::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens()},
          {"completion_tokens", usage.completion_tokens()},
          {"total_tokens", usage.prompt_tokens() + usage.completion_tokens()},
          {"prompt_tokens_details",
           {{"cached_tokens", usage.cached_tokens()}, {"inexact_tokens", usage.inexact_tokens()}}}};
}

const char* FinishReasonName(v1::FinishReason reason) {
  if (reason == v1::FINISH_REASON_STOP) return "stop";
  return reason == v1::FINISH_REASON_LENGTH ? "length" : "tool_calls";
}

// Adds `finish_reason`, and vLLM's `stop_reason`: the stop string or token that matched, or null.
void AddFinishReason(const v1::Choice& choice, JsonObject& out) {
  out["finish_reason"] = FinishReasonName(choice.finish_reason());
  Json& stop = out["stop_reason"];
  if (choice.has_matched_stop_token()) stop = choice.matched_stop_token();
  if (!choice.matched_stop().empty()) stop = choice.matched_stop();
}

std::string ServerSentEvent(const Json& data) {
  return absl::StrCat("data: ", DumpJson(data), "\n\n");
}

}  // namespace

OpenAiWriter::OpenAiWriter(const ServedModel& model, OpenAiRequest request, const char* id_prefix,
                           const char* object)
    : model_(model),
      request_(std::move(request)),
      id_prefix_(id_prefix),
      envelope_{{"object", object},
                {"created", std::time(nullptr)},
                {"model", model.info.name()},
                {"choices", JsonArray()}} {}

std::string OpenAiWriter::Write(const v1::GenerateResponse& response) {
  if (!response.request_id().empty()) envelope_["id"] = id_prefix_ + response.request_id();
  if (response.has_seed()) envelope_["seed"] = response.seed();
  if (request_.generate.prompts_size() == 1 && !response.prompts().empty())
    envelope_["seed"] = response.prompts(0).seed();
  JsonObject body = envelope_;
  OnPrompts(response, body);
  for (const v1::Choice& choice : response.choices()) {
    JsonObject out = {{"index", choice.index()}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
    const bool ends = choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
    if (ends) AddFinishReason(choice, out);
    if (request_.return_token_ids) out["token_ids"] = ToJsonArray(choice.token_ids());
    const bool has_content = FillChoice(choice, out);
    // A stream's message has one choice, so there is no event if that choice has nothing new.
    if (!has_content && !ends && !request_.return_token_ids) return "";
    body["choices"].as_array().push_back(std::move(out));
  }
  if (request_.stream && request_.continuous_usage)
    body["usage"] = UsageJson(response.usage_so_far());
  if (!response.has_usage()) return ServerSentEvent(std::move(body));
  const bool usage_in_own_event = request_.stream && request_.include_usage;
  if (!usage_in_own_event) body["usage"] = UsageJson(response.usage());
  if (!request_.stream) return DumpJson(std::move(body));
  std::string events = ServerSentEvent(std::move(body));
  if (usage_in_own_event) {
    envelope_["usage"] = UsageJson(response.usage());
    events += ServerSentEvent(envelope_);
  }
  return events + "data: [DONE]\n\n";
}

std::string TokenName(TokenId id, std::string_view bytes, bool by_id) {
  if (by_id || bytes.empty()) return absl::StrCat("token_id:", id);
  if (IsValidUtf8(bytes)) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) absl::StrAppendFormat(&name, "\\x%02x", static_cast<uint8_t>(byte));
  return name;
}

}  // namespace shardwell

// Writes the parts of a response that completions and chats share: its envelope, finish reasons and
// usage, and the framing of events.
#include "coordinator/api/openai/openai_writer.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "coordinator/api/http/http_error.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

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

}  // namespace

OpenAiWriter::OpenAiWriter(const ServedModel& model, const OpenAiRequest& request,
                           const char* id_prefix, const char* object)
    : model_(model),
      options_(request.options),
      has_logprobs_(request.generate.has_logprobs()),
      has_list_of_one_prompt_(request.generate.prompts_size() == 1),
      id_prefix_(id_prefix),
      envelope_{{"object", object},
                {"created", std::time(nullptr)},
                {"model", model.NameInAnswer(request.generate.model())},
                {"choices", JsonArray()}} {}

LazyJson OpenAiWriter::Write(CompactResponse response) {
  response_ = std::move(response);
  const v1::GenerateResponse& message = response_.message;
  if (!message.request_id().empty()) envelope_["id"] = id_prefix_ + message.request_id();
  if (message.has_seed()) envelope_["seed"] = message.seed();
  if (has_list_of_one_prompt_ && !message.prompts().empty())
    envelope_["seed"] = message.prompts(0).seed();
  envelope_["weight_version"] = message.weight_version();
  Members body{.plain = envelope_};
  OnPrompts(response_, body);
  if (!options_.stream) {
    body.plain["usage"] = OpenAiUsage(message.usage());
    // SGLang's clients look for the version here.
    body.plain["metadata"].emplace_object()["weight_version"] = message.weight_version();
    body.lazy["choices"] = LazyJson::List(message.choices_size(), [this](size_t i) {
      // Every choice has ended, and so is worth writing.
      return WriteChoice(static_cast<int>(i)).value();
    });
    return LazyJson::Object(body.plain, std::move(body.lazy));
  }

  // A stream's message has one choice, so there is no event if that choice has nothing new.
  LazyJson events;
  std::optional<LazyJson> choice = WriteChoice(0);
  if (!choice) return events;
  LazyJson& choices = body.lazy["choices"];
  choices.Append("[");
  choices.Append(*std::move(choice));
  choices.Append("]");
  if (options_.continuous_usage) body.plain["usage"] = OpenAiUsage(message.usage_so_far());
  if (message.has_usage() && !options_.include_usage)
    body.plain["usage"] = OpenAiUsage(message.usage());
  AppendEvent("", LazyJson::Object(body.plain, std::move(body.lazy)), events);
  if (!message.has_usage()) return events;
  if (options_.include_usage) {
    envelope_["usage"] = OpenAiUsage(message.usage());
    AppendEvent("", LazyJson::Object(envelope_, {}), events);
  }
  events.Append("data: [DONE]\n\n");
  return events;
}

LazyJson OpenAiWriter::WriteKeepAlive() {
  LazyJson comment;
  comment.Append(": keep-alive\n\n");
  return comment;
}

LazyJson OpenAiWriter::WriteError(const absl::Status& error) {
  LazyJson events;
  AppendEvent("", LazyJson(OpenAiError(error)), events);
  return events;
}

std::optional<LazyJson> OpenAiWriter::WriteChoice(int index) {
  const v1::Choice& choice = response_.message.choices(index);
  Members out{
      .plain = {{"index", choice.index()}, {"logprobs", nullptr}, {"finish_reason", nullptr}}};
  const bool ends = choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
  if (ends) AddFinishReason(choice, out.plain);
  if (ends && options_.return_weight_versions) {
    // vLLM lists a span of the output for each version. Here one version computes all of it.
    out.plain["weight_versions"].emplace_array().push_back(
        JsonObject{{"version", response_.message.weight_version()},
                   {"start", 0},
                   {"end", choice.first_token_index() + choice.token_ids_size()}});
  }
  if (options_.return_token_ids) out.lazy["token_ids"] = LazyJson::Numbers(choice.token_ids());
  const bool has_content = FillChoice(choice, response_.scored_choice(index), out);
  if (!has_content && !ends && !options_.return_token_ids) return std::nullopt;
  return LazyJson::Object(out.plain, std::move(out.lazy));
}

std::string_view OpenAiWriter::BytesOf(TokenId id) const {
  return model_.tokenizer ? model_.tokenizer->BytesOf(id) : "";
}

std::string OpenAiWriter::NameOf(TokenId id) const {
  return TokenName(id, BytesOf(id), options_.return_tokens_as_token_ids);
}

LazyJson OpenAiWriter::PromptLogprobsJson(const ScoredTokens& prompt) const {
  return LazyJson::List(1 + prompt.size(), [this, prompt](size_t i) {
    // Nothing comes before the first token, so it has no logprob.
    if (i == 0) return LazyJson(Json());
    // Clients take an element's first key for the prompt's own token, so the keys are not sorted.
    LazyJson element;
    element.Append(DumpJsonAsParsed(PromptPositionJson(prompt[i - 1])));
    return element;
  });
}

JsonObject OpenAiWriter::PromptPositionJson(const ScoredTokens::Position& position) const {
  JsonObject out;
  const auto add = [&](const TokenLogprob& entry) {
    // The workers report only the likeliest tokens, so the rank of any other is unknown.
    const auto listed = std::ranges::find(position.top, entry.token, &TokenLogprob::token);
    const Json rank =
        listed == position.top.end() ? Json() : Json(listed - position.top.begin() + 1);
    const Json text = model_.tokenizer ? Json(ToValidUtf8(BytesOf(entry.token))) : Json();
    out.emplace(absl::StrCat(entry.token),
                JsonObject{{"logprob", entry.logprob}, {"rank", rank}, {"decoded_token", text}});
  };
  add(position.chosen);
  for (const TokenLogprob& entry : Likeliest(position, *options_.prompt_logprobs)) add(entry);
  return out;
}

Json OpenAiUsage(const v1::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens()},
          {"completion_tokens", usage.completion_tokens()},
          {"total_tokens", usage.prompt_tokens() + usage.completion_tokens()},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens()}}},
          {"prompt_tokens_details",
           {{"cached_tokens", usage.cached_tokens()}, {"inexact_tokens", usage.inexact_tokens()}}}};
}

Json OpenAiError(const absl::Status& error) {
  const int status = HttpStatusOf(error);
  const char* type = status == 401  ? "authentication_error"
                     : status < 500 ? "invalid_request_error"
                                    : "server_error";
  const std::optional<std::string> field = FieldOf(error);
  const Json param = field ? Json(*field) : Json();
  return {{"error",
           {{"message", error.message()}, {"type", type}, {"param", param}, {"code", status}}}};
}

std::string TokenName(TokenId id, std::string_view bytes, bool by_id) {
  if (by_id || bytes.empty()) return absl::StrCat("token_id:", id);
  if (IsValidUtf8(bytes)) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) absl::StrAppendFormat(&name, "\\x%02x", static_cast<uint8_t>(byte));
  return name;
}

}  // namespace shardwell

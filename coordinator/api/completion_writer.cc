#include <ctime>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "coordinator/api/completions.h"
#include "coordinator/api/request.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace shardwell {
namespace {

// A token that is not whole characters is spelt as OpenAI spells it, so no two share a name.
std::string NameOf(const v1::Logprob& entry) {
  if (entry.token_bytes().empty()) return absl::StrCat("token_id:", entry.token_id());
  if (IsValidUtf8(entry.token_bytes())) return entry.token_bytes();
  std::string name = "bytes:";
  for (char byte : entry.token_bytes())
    absl::StrAppendFormat(&name, "\\x%02x", static_cast<uint8_t>(byte));
  return name;
}

Json NoLogprobs() {
  const Json none = Json::array();
  return {
      {"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
}

void AddPosition(const v1::PositionLogprobs& position, bool scored, size_t offset, Json& out) {
  const v1::Logprob& chosen = position.chosen();
  Json top = Json::object();
  for (const v1::Logprob& entry : position.top()) top.emplace(NameOf(entry), entry.logprob());
  top.emplace(NameOf(chosen), chosen.logprob());
  out["tokens"].push_back(NameOf(chosen));
  out["token_logprobs"].push_back(scored ? Json(chosen.logprob()) : Json());
  out["top_logprobs"].push_back(scored ? std::move(top) : Json());
  out["text_offset"].push_back(offset);
}

Json UsageJson(const v1::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens()},
          {"completion_tokens", usage.completion_tokens()},
          {"total_tokens", usage.prompt_tokens() + usage.completion_tokens()},
          {"prompt_tokens_details",
           {{"cached_tokens", usage.cached_tokens()}, {"inexact_tokens", usage.inexact_tokens()}}}};
}

std::string PromptText(const ServedModel& model, const v1::GenerateRequest& request) {
  if (request.prompt_token_ids().empty() || !model.tokenizer) return request.prompt();
  Detokenizer detokenizer(*model.tokenizer, {}, /*skip_special_tokens=*/false);
  std::string text;
  for (int64_t id : request.prompt_token_ids()) text += detokenizer.Add(static_cast<TokenId>(id));
  return text + detokenizer.Finish();
}

std::string Event(const Json& data) { return absl::StrCat("data: ", DumpJson(data), "\n\n"); }

}  // namespace

CompletionWriter::CompletionWriter(const ServedModel& model, const CompletionRequest& request)
    : model_(model),
      stream_usage_(request.stream_usage),
      return_token_ids_(request.return_token_ids),
      logprobs_(request.generate.has_logprobs()),
      skips_special_tokens_(SkipsSpecialTokens(request.generate)),
      adds_special_tokens_(request.generate.prompt_token_ids().empty() &&
                           AddsSpecialTokens(request.generate)),
      echo_(request.echo ? PromptText(model, request.generate) : ""),
      echoed_logprobs_(NoLogprobs()) {}

void CompletionWriter::EchoLogprobs(const v1::GenerateResponse& response) {
  // Nothing comes before the first token, so it has no logprob.
  v1::PositionLogprobs first;
  first.mutable_chosen()->set_token_id(response.prompt_token_ids(0));
  std::optional<Detokenizer> text;
  size_t unwritten = 0;  // BOS and the like, which the echoed text lacks.
  if (const auto& tokenizer = model_.tokenizer) {
    first.mutable_chosen()->set_token_bytes(tokenizer->BytesOf(response.prompt_token_ids(0)));
    text.emplace(*tokenizer, std::span<const TokenId>(), /*skip_special_tokens=*/false);
    if (adds_special_tokens_) unwritten = tokenizer->prefix_size();
  }
  size_t offset = 0;
  for (int i = 0; i <= response.prompt_logprobs_size(); ++i) {
    AddPosition(i == 0 ? first : response.prompt_logprobs(i - 1), i > 0, offset, echoed_logprobs_);
    if (text && i >= unwritten) offset += CountCharacters(text->Add(response.prompt_token_ids(i)));
  }
}

Json CompletionWriter::Envelope(const v1::GenerateResponse& response) {
  if (!response.request_id().empty()) {
    envelope_ = {{"id", "cmpl-" + response.request_id()},
                 {"object", "text_completion"},
                 {"created", std::time(nullptr)},
                 {"model", model_.info.name()},
                 {"seed", response.seed()},
                 {"choices", Json::array()}};
  }
  if (!response.prompt_token_ids().empty()) EchoLogprobs(response);
  Json envelope = envelope_;
  for (const v1::Choice& choice : response.choices()) envelope["choices"].push_back(Choice(choice));
  return envelope;
}

Json CompletionWriter::Choice(const v1::Choice& choice) {
  if (offsets_.size() <= choice.index()) offsets_.resize(choice.index() + 1);
  const bool begins = !offsets_[choice.index()];
  size_t& offset =
      begins ? offsets_[choice.index()].emplace(CountCharacters(echo_)) : *offsets_[choice.index()];
  Json out = {{"index", choice.index()},
              {"text", begins ? echo_ + choice.text() : choice.text()},
              {"logprobs", nullptr},
              {"finish_reason", nullptr}};
  if (choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED) {
    out["finish_reason"] = choice.finish_reason() == v1::FINISH_REASON_STOP ? "stop" : "length";
    out["stop_reason"] = choice.matched_stop().empty() ? Json() : Json(choice.matched_stop());
  }
  if (return_token_ids_) out["token_ids"] = choice.token_ids();
  if (!logprobs_) return out;
  Json& logprobs = out["logprobs"] = begins ? echoed_logprobs_ : NoLogprobs();
  for (const v1::PositionLogprobs& position : choice.logprobs()) {
    AddPosition(position, true, offset, logprobs);
    const v1::Logprob& chosen = position.chosen();
    const bool skipped =
        skips_special_tokens_ && model_.tokenizer && model_.tokenizer->IsSpecial(chosen.token_id());
    if (!skipped) offset += CountCharacters(chosen.token_bytes());
  }
  return out;
}

std::string CompletionWriter::Whole(const v1::GenerateResponse& response) {
  Json body = Envelope(response);
  body["usage"] = UsageJson(response.usage());
  return DumpJson(body);
}

std::string CompletionWriter::Events(const v1::GenerateResponse& response) {
  Json chunk = Envelope(response);
  if (!response.has_usage()) return Event(chunk);
  Json& last = stream_usage_ ? envelope_ : chunk;
  last["usage"] = UsageJson(response.usage());
  return absl::StrCat(Event(chunk), stream_usage_ ? Event(last) : "", "data: [DONE]\n\n");
}

}  // namespace shardwell

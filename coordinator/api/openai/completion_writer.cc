// The choices of /v1/completions.
#include <map>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/request.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {
namespace {

Json NoLogprobs() {
  const JsonArray none;
  return {
      {"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
}

class CompletionWriter final : public OpenAiWriter {
 public:
  CompletionWriter(const ServedModel& model, OpenAiRequest request)
      : OpenAiWriter(model, std::move(request), "cmpl-", "text_completion") {}

 private:
  // What each of a prompt's choices begins with.
  struct Opening {
    std::string text;
    Json logprobs = NoLogprobs();
    Json token_ids;
  };

  void OnPrompts(const v1::GenerateResponse& response, JsonObject& /*body*/) override {
    const v1::GenerateRequest& asked = request().generate;
    if (response.has_seed()) Open(asked.prompt(), asked.prompt_token_ids(), response, openings_[0]);
    for (const v1::PromptResult& result : response.prompts()) {
      const v1::Prompt& prompt = asked.prompts(result.index());
      Open(prompt.text(), prompt.token_ids(), result, openings_[result.index()]);
    }
  }

  template <typename Ids, typename Result>
  void Open(const std::string& text, const Ids& ids, const Result& result, Opening& out) const {
    out.token_ids = ToJsonArray(result.prompt_token_ids());
    if (!request().echo) return;
    v1::DetokenizeRequest tokens;
    *tokens.mutable_token_ids() = ids;
    out.text =
        ids.empty() ? text : Detokenize(tokens, model()).value_or(v1::DetokenizeResponse()).text();
    if (!request().generate.has_logprobs()) return;

    // Nothing comes before the first token, so it has no logprob.
    v1::PositionLogprobs first;
    first.mutable_chosen()->set_token_id(result.prompt_token_ids(0));
    std::optional<Detokenizer> written;
    size_t unwritten = 0;  // BOS and the like, which the echoed text lacks.
    if (const auto& tokenizer = model().tokenizer) {
      first.mutable_chosen()->set_token_bytes(tokenizer->BytesOf(result.prompt_token_ids(0)));
      written.emplace(*tokenizer, std::span<const TokenId>(), /*skip_special_tokens=*/false);
      if (ids.empty() && AddsSpecialTokens(request().generate))
        unwritten = tokenizer->prefix_size();
    }
    size_t offset = 0;
    for (int i = 0; i <= result.prompt_logprobs_size(); ++i) {
      AddPosition(i == 0 ? first : result.prompt_logprobs(i - 1), i > 0, offset, out.logprobs);
      if (written && i >= unwritten)
        offset += CountCharacters(written->Add(result.prompt_token_ids(i)));
    }
  }

  void AddPosition(const v1::PositionLogprobs& position, bool scored, size_t offset,
                   Json& out) const {
    const auto name_of = [this](const v1::Logprob& entry) {
      return TokenName(entry.token_id(), entry.token_bytes(), request().names_tokens_by_id);
    };
    const v1::Logprob& chosen = position.chosen();
    JsonObject top;
    for (const v1::Logprob& entry : position.top()) top.emplace(name_of(entry), entry.logprob());
    top.emplace(name_of(chosen), chosen.logprob());
    out.at("tokens").as_array().emplace_back(name_of(chosen));
    out.at("token_logprobs").as_array().emplace_back(scored ? Json(chosen.logprob()) : Json());
    out.at("top_logprobs").as_array().emplace_back(scored ? Json(std::move(top)) : Json());
    out.at("text_offset").as_array().emplace_back(offset);
  }

  bool Fill(const v1::Choice& choice, JsonObject& out) override {
    const v1::GenerateRequest& asked = request().generate;
    const Opening& opening = openings_[choice.index() / std::max(asked.n(), 1)];
    const auto [written, begins] = offsets_.try_emplace(choice.index());
    size_t& offset = written->second;
    if (begins) offset = CountCharacters(opening.text);
    out["text"] = begins ? opening.text + choice.text() : choice.text();
    if (begins && request().return_token_ids) out["prompt_token_ids"] = opening.token_ids;
    if (!asked.has_logprobs()) return true;
    Json& logprobs = out["logprobs"] = begins ? opening.logprobs : NoLogprobs();
    for (const v1::PositionLogprobs& position : choice.logprobs()) {
      AddPosition(position, true, offset, logprobs);
      const v1::Logprob& chosen = position.chosen();
      const bool skipped = SkipsSpecialTokens(asked) && model().tokenizer &&
                           model().tokenizer->IsSpecial(chosen.token_id());
      if (!skipped) offset += CountCharacters(chosen.token_bytes());
    }
    return true;
  }

  std::map<int, Opening> openings_;
  std::map<int, size_t> offsets_;  // By choice: the characters written so far.
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model, OpenAiRequest request) {
  return std::make_unique<CompletionWriter>(model, std::move(request));
}

}  // namespace shardwell

// Writes the choices of /v1/completions.
#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/request.h"
#include "coordinator/api/served_model.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {
namespace {

// Returns a completion's `logprobs` with no positions. AddPosition appends to its four lists.
Json EmptyLogprobs() {
  const JsonArray none;
  return {
      {"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
}

// Writes each choice as `text`, which begins with the prompt if the request has `echo`.
class CompletionWriter final : public OpenAiWriter {
 public:
  CompletionWriter(const ServedModel& model, OpenAiRequest request)
      : OpenAiWriter(model, std::move(request), "cmpl-", "text_completion") {}

 private:
  // What each choice of one prompt begins with. The text and the logprobs are empty without `echo`.
  struct ChoicePrefix {
    std::string text;
    Json logprobs = EmptyLogprobs();
    Json token_ids;
  };

  void OnPrompts(const v1::GenerateResponse& response, JsonObject& /*body*/) override {
    const v1::GenerateRequest& generate = request().generate;
    // A single prompt is described by the message that has the seed, and a list by `prompts`.
    if (response.has_seed())
      FillPrefix(generate.prompt(), generate.prompt_token_ids(), response, prefixes_[0]);
    for (const v1::PromptResult& result : response.prompts()) {
      const v1::Prompt& prompt = generate.prompts(result.index());
      FillPrefix(prompt.text(), prompt.token_ids(), result, prefixes_[result.index()]);
    }
  }

  // Fills in `out` for the prompt that was given as `text` or `ids`. `result` is the
  // GenerateResponse or PromptResult that has its token ids and logprobs.
  template <typename Ids, typename Result>
  void FillPrefix(const std::string& text, const Ids& ids, const Result& result,
                  ChoicePrefix& out) const {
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
    std::optional<Detokenizer> detokenizer;
    // The number of leading tokens, such as BOS, that the tokenizer added and the echoed text
    // lacks.
    size_t added_tokens = 0;
    if (const auto& tokenizer = model().tokenizer) {
      first.mutable_chosen()->set_token_bytes(tokenizer->BytesOf(result.prompt_token_ids(0)));
      detokenizer.emplace(*tokenizer, std::span<const TokenId>(), /*skip_special_tokens=*/false);
      if (ids.empty() && AddsSpecialTokens(request().generate))
        added_tokens = tokenizer->prefix_size();
    }
    size_t offset = 0;
    for (int i = 0; i <= result.prompt_logprobs_size(); ++i) {
      AddPosition(i == 0 ? first : result.prompt_logprobs(i - 1), /*has_logprob=*/i > 0, offset,
                  out.logprobs);
      if (detokenizer && i >= added_tokens)
        offset += CountCharacters(detokenizer->Add(result.prompt_token_ids(i)));
    }
  }

  // Appends one token to `out`, which has the shape of EmptyLogprobs. `offset` is the token's place
  // in the choice's text, in characters.
  void AddPosition(const v1::PositionLogprobs& position, bool has_logprob, size_t offset,
                   Json& out) const {
    const auto name_of = [this](const v1::Logprob& entry) {
      return TokenName(entry.token_id(), entry.token_bytes(), request().return_tokens_as_token_ids);
    };
    const v1::Logprob& chosen = position.chosen();
    JsonObject top;
    for (const v1::Logprob& entry : position.top()) top.emplace(name_of(entry), entry.logprob());
    top.emplace(name_of(chosen), chosen.logprob());
    out.at("tokens").as_array().emplace_back(name_of(chosen));
    out.at("token_logprobs").as_array().emplace_back(has_logprob ? Json(chosen.logprob()) : Json());
    out.at("top_logprobs").as_array().emplace_back(has_logprob ? Json(std::move(top)) : Json());
    out.at("text_offset").as_array().emplace_back(offset);
  }

  bool FillChoice(const v1::Choice& choice, JsonObject& out) override {
    const v1::GenerateRequest& generate = request().generate;
    const ChoicePrefix& prefix = prefixes_[choice.index() / std::max(generate.n(), 1)];
    const auto [entry, is_first] = text_offsets_.try_emplace(choice.index());
    size_t& offset = entry->second;
    if (is_first) offset = CountCharacters(prefix.text);
    out["text"] = is_first ? prefix.text + choice.text() : choice.text();
    if (is_first && request().return_token_ids) out["prompt_token_ids"] = prefix.token_ids;
    if (!generate.has_logprobs()) return true;
    Json& logprobs = out["logprobs"] = is_first ? prefix.logprobs : EmptyLogprobs();
    for (const v1::PositionLogprobs& position : choice.logprobs()) {
      AddPosition(position, /*has_logprob=*/true, offset, logprobs);
      const v1::Logprob& chosen = position.chosen();
      const bool skipped = SkipsSpecialTokens(generate) && model().tokenizer &&
                           model().tokenizer->IsSpecial(chosen.token_id());
      if (!skipped) offset += CountCharacters(chosen.token_bytes());
    }
    return true;
  }

  // The prefixes, by the index of their prompt.
  std::map<int, ChoicePrefix> prefixes_;
  // For each choice, the `text_offset` of its next token.
  std::map<int, size_t> text_offsets_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model, OpenAiRequest request) {
  return std::make_unique<CompletionWriter>(model, std::move(request));
}

}  // namespace shardwell

// Writes the choices of /v1/completions.
#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/request.h"
#include "coordinator/api/served_model.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {
namespace {

// Writes each choice as `text`, which begins with the prompt if the request has `echo`.
class CompletionWriter final : public OpenAiWriter {
 public:
  CompletionWriter(const ServedModel& model, const OpenAiRequest& request)
      : OpenAiWriter(model, request, "cmpl-", "text_completion"),
        choices_per_prompt_(std::max(request.generate.n(), 1)),
        top_logprobs_(request.generate.logprobs()),
        adds_special_tokens_(AddsSpecialTokens(request.generate)),
        skips_special_tokens_(SkipsSpecialTokens(request.generate)) {
    if (!options().echo) return;
    const v1::GenerateRequest& generate = request.generate;
    if (generate.prompts().empty()) prefixes_[0].text = generate.prompt();
    for (int i = 0; i < generate.prompts_size(); ++i)
      prefixes_[i].text = generate.prompts(i).text();
    // A choice's text is copied several times on its way into JSON, but one choice at a time.
    constexpr size_t kCopies = 6;
    kept_bytes_ = generate.ByteSizeLong() * kCopies;
  }

  size_t kept_bytes() const override { return kept_bytes_; }

 private:
  // What each choice of one prompt begins with. Without `echo`, it has no text or offsets.
  struct ChoicePrefix {
    std::string text;
    std::vector<TokenId> token_ids;
    // Entry i scores token i + 1. Nothing comes before the first token, so it has no logprob.
    LogprobList logprobs;
    // Each token's place in `text`, in characters, if the request has logprobs.
    std::vector<size_t> offsets;
  };

  // The positions in one `logprobs` object: those of the echoed prompt, and then the output's.
  struct Positions {
    size_t size() const { return echoed + output.size(); }
    bool has_logprob(size_t i) const { return i > 0 || echoed == 0; }
    size_t offset(size_t i) const { return i < echoed ? prefix.offsets[i] : offsets[i - echoed]; }
    ScoredTokens::Position operator[](size_t i) const {
      if (i >= echoed) return output[i - echoed];
      return i == 0 ? ScoredTokens::Position{.chosen = {prefix.token_ids[0]}}
                    : ScoredTokens::OfPrompt(prefix.token_ids, prefix.logprobs)[i - 1];
    }

    const ChoicePrefix& prefix;
    size_t echoed;
    ScoredTokens output;
    std::vector<size_t> offsets;
  };

  void OnPrompts(CompactResponse& response, Members& /*body*/) override {
    const v1::GenerateResponse& message = response.message;
    // A single prompt is described by the message that has the seed, and a list by `prompts`.
    if (message.has_seed())
      FillPrefix(message.prompt_token_ids(), std::move(response.prompt_logprobs[0]), prefixes_[0]);
    for (int i = 0; i < message.prompts_size(); ++i) {
      FillPrefix(message.prompts(i).prompt_token_ids(), std::move(response.prompt_logprobs[i]),
                 prefixes_[message.prompts(i).index()]);
    }
  }

  // Completes `out`, whose text is empty if the prompt was given as token ids.
  void FillPrefix(std::span<const TokenId> ids, LogprobList logprobs, ChoicePrefix& out) const {
    out.token_ids.assign(ids.begin(), ids.end());
    out.logprobs = std::move(logprobs);
    if (!options().echo) return;
    if (has_logprobs()) out.offsets.resize(ids.size());
    const auto& tokenizer = model().tokenizer;
    const bool was_text = !out.text.empty();
    if (!tokenizer || (was_text && !has_logprobs())) return;
    // The tokenizer may have added leading tokens, such as BOS, which the echoed text lacks.
    const size_t first = was_text && adds_special_tokens_ ? tokenizer->prefix_size() : 0;
    Detokenizer detokenizer(*tokenizer, {}, /*skip_special_tokens=*/false);
    size_t offset = 0;
    for (size_t i = first; i < ids.size(); ++i) {
      if (has_logprobs()) out.offsets[i] = offset;
      const std::string piece = detokenizer.Add(ids[i]);
      offset += CountCharacters(piece);
      if (!was_text) out.text += piece;
    }
    if (!was_text) out.text += detokenizer.Finish();
  }

  bool FillChoice(const v1::Choice& choice, const ScoredTokens& logprobs, Members& out) override {
    const ChoicePrefix& prefix = prefixes_[choice.index() / choices_per_prompt_];
    const auto [entry, is_first] = text_offsets_.try_emplace(choice.index());
    size_t& offset = entry->second;
    if (is_first) offset = CountCharacters(prefix.text);
    out.plain["text"] = is_first ? prefix.text + choice.text() : choice.text();
    if (is_first && options().return_token_ids)
      out.lazy["prompt_token_ids"] = LazyJson::Numbers(prefix.token_ids);
    if (is_first && options().prompt_logprobs) {
      out.lazy["prompt_logprobs"] =
          PromptLogprobsJson(ScoredTokens::OfPrompt(prefix.token_ids, prefix.logprobs));
    }
    if (!has_logprobs()) return true;
    Positions positions{prefix, is_first ? prefix.offsets.size() : 0, logprobs};
    for (size_t i = 0; i < logprobs.size(); ++i) {
      positions.offsets.push_back(offset);
      const TokenId token = logprobs[i].chosen.token;
      const bool skipped =
          skips_special_tokens_ && model().tokenizer && model().tokenizer->IsSpecial(token);
      if (!skipped) offset += CountCharacters(BytesOf(token));
    }
    out.lazy["logprobs"] = LogprobsJson(std::make_shared<const Positions>(std::move(positions)));
    return true;
  }

  // Returns a completion's `logprobs`, which is four lists with an element for each position.
  LazyJson LogprobsJson(const std::shared_ptr<const Positions>& positions) const {
    const auto list = [&positions](auto element) {
      return LazyJson::List(positions->size(), [positions, element](size_t i) {
        return LazyJson(element(*positions, i));
      });
    };
    LazyJson::Members lists;
    lists["tokens"] =
        list([this](const Positions& all, size_t i) { return Json(NameOf(all[i].chosen.token)); });
    lists["token_logprobs"] = list([](const Positions& all, size_t i) {
      return all.has_logprob(i) ? Json(all[i].chosen.logprob) : Json();
    });
    lists["top_logprobs"] = list([this](const Positions& all, size_t i) {
      return all.has_logprob(i) ? Json(TopLogprobsJson(all[i])) : Json();
    });
    lists["text_offset"] = list([](const Positions& all, size_t i) { return Json(all.offset(i)); });
    return LazyJson::Object({}, std::move(lists));
  }

  JsonObject TopLogprobsJson(const ScoredTokens::Position& position) const {
    JsonObject top;
    // The prompt has more of them if `prompt_logprobs` asks for more.
    for (const TokenLogprob& entry : Likeliest(position, top_logprobs_))
      top.emplace(NameOf(entry.token), entry.logprob);
    top.emplace(NameOf(position.chosen.token), position.chosen.logprob);
    return top;
  }

  const int choices_per_prompt_;
  const int top_logprobs_;
  const bool adds_special_tokens_;
  const bool skips_special_tokens_;
  size_t kept_bytes_ = 0;
  // The prefixes, by the index of their prompt.
  std::map<int, ChoicePrefix> prefixes_;
  // For each choice, the `text_offset` of its next token.
  std::map<int, size_t> text_offsets_;
};

}  // namespace

std::unique_ptr<OpenAiWriter> NewCompletionWriter(const ServedModel& model,
                                                  const OpenAiRequest& request) {
  return std::make_unique<CompletionWriter>(model, request);
}

}  // namespace shardwell

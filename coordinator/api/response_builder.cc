#include "coordinator/api/response_builder.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/host.h"
#include "text/utf8.h"

namespace shardwell {

ResponseBuilder::ResponseBuilder(const ServedModel& model, const PreparedRequest& request)
    : model_(model),
      min_tokens_(request.sequence.sampling.min_tokens()),
      prompt_only_(request.prompt_only),
      opening_(v1::GenerateResponse()),
      open_choices_(request.choices) {
  const SequenceSpec& sequence = request.sequence;
  const auto prompt = std::span(sequence.tokens).first(sequence.prompt_length);
  const auto resumed = std::span(sequence.tokens).subspan(sequence.prompt_length);
  opening_->set_request_id(RandomId());
  opening_->set_seed(static_cast<int64_t>(sequence.sampling.seed()));
  if (sequence.sampling.has_prompt_logprobs()) {
    opening_->mutable_prompt_token_ids()->Assign(prompt.begin(), prompt.end());
  }
  usage_.set_prompt_tokens(sequence.prompt_length);

  Choice choice{.matcher = StopMatcher(request.stops)};
  if (model.tokenizer)
    choice.detokenizer.emplace(*model.tokenizer, prompt, request.skip_special_tokens);
  // The client has this text already, but part of a character or of a stop may be pending.
  for (size_t i = 0; i < resumed.size() && !choice.ended; ++i)
    AddToken(choice, resumed[i], Finish::kNone);
  if (choice.ended) open_choices_ = 0;
  choices_.assign(request.choices, choice);
}

std::string ResponseBuilder::AddToken(Choice& choice, TokenId token, Finish finish) const {
  ++choice.tokens;
  std::string text;
  if (choice.detokenizer) {
    if (finish != Finish::kStop) text = choice.detokenizer->Add(token);
    if (finish != Finish::kNone) text += choice.detokenizer->Finish();
  }
  text = choice.matcher.Add(text, /*armed=*/choice.tokens > min_tokens_);
  choice.ended = finish != Finish::kNone || !choice.matcher.matched().empty();
  return choice.ended ? text + choice.matcher.Finish() : text;
}

void ResponseBuilder::Describe(TokenId token, const rank::Logprobs& logprobs,
                               v1::PositionLogprobs& out) const {
  const auto fill = [this](TokenId id, float value, v1::Logprob& entry) {
    entry.set_token_id(id);
    entry.set_logprob(value);
    if (!model_.tokenizer) return;
    entry.set_token_bytes(model_.tokenizer->BytesOf(id));
    entry.set_token(ToValidUtf8(entry.token_bytes()));
  };
  fill(token, logprobs.chosen(), *out.mutable_chosen());
  for (int i = 0; i < std::min(logprobs.top_tokens_size(), logprobs.top_values_size()); ++i) {
    fill(logprobs.top_tokens(i), logprobs.top_values(i), *out.add_top());
  }
}

std::optional<v1::GenerateResponse> ResponseBuilder::Add(int index, const SequenceOutput& output) {
  Choice& choice = choices_[index];
  if (choice.ended) return std::nullopt;
  // Choice 0 is first: the others wait for its prompt.
  if (opening_) usage_.set_cached_tokens(output.cached_tokens);
  usage_.set_inexact_tokens(std::max(usage_.inexact_tokens(), output.inexact_tokens));
  v1::GenerateResponse response =
      std::exchange(opening_, std::nullopt).value_or(v1::GenerateResponse());
  for (int i = 0; i < output.prompt_logprobs.size() && i + 1 < response.prompt_token_ids_size();
       ++i) {
    Describe(response.prompt_token_ids(i + 1), output.prompt_logprobs[i],
             *response.add_prompt_logprobs());
  }

  v1::Choice& out = *response.add_choices();
  out.set_index(index);
  out.set_first_token_index(choice.tokens);
  choice.ended = prompt_only_;
  Finish finish = Finish::kNone;
  for (size_t i = 0; i < output.tokens.size() && !choice.ended; ++i) {
    const TokenId token = output.tokens[i];
    if (i + 1 == output.tokens.size()) finish = output.finish;
    out.mutable_text()->append(AddToken(choice, token, finish));
    out.add_token_ids(token);
    if (i < output.logprobs.size()) Describe(token, output.logprobs[i], *out.add_logprobs());
  }
  if (!choice.ended) return response;

  out.set_matched_stop(choice.matcher.matched());
  const bool stopped = finish == Finish::kStop || !out.matched_stop().empty();
  out.set_finish_reason(stopped ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH);
  usage_.set_completion_tokens(usage_.completion_tokens() + choice.tokens);
  if (--open_choices_ == 0) *response.mutable_usage() = usage_;
  return response;
}

void MergeResponse(const v1::GenerateResponse& later, v1::GenerateResponse& whole) {
  if (!later.request_id().empty()) {
    whole = later;
    whole.clear_choices();
  }
  if (later.has_usage()) *whole.mutable_usage() = later.usage();
  for (const v1::Choice& part : later.choices()) {
    while (whole.choices_size() <= part.index()) whole.add_choices();
    v1::Choice& choice = *whole.mutable_choices(part.index());
    std::string text = std::move(*choice.mutable_text()) + part.text();
    const int first =
        choice.token_ids().empty() ? part.first_token_index() : choice.first_token_index();
    choice.MergeFrom(part);
    choice.set_text(std::move(text));
    choice.set_first_token_index(first);
  }
}

}  // namespace shardwell

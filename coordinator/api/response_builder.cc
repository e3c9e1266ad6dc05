// Passes each token through the detokenizer, the stop matcher and the answer parser, in that order.
#include "coordinator/api/response_builder.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "base/mix.h"
#include "base/utf8.h"

namespace shardwell {

namespace {

// Returns the id of a choice's tool call. Like the tokens, it is determined by the prompt and the
// seed.
std::string MakeToolCallId(const SequenceSpec& prompt, int choice, int call,
                           const ToolFormat& format) {
  constexpr int kLength = 9;
  constexpr std::string_view kDigits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  uint64_t bits = std::accumulate(prompt.tokens.prompt().begin(), prompt.tokens.prompt().end(),
                                  Mix(Mix(prompt.sampling.seed(), choice), call), Mix);
  std::string id(format.call_id_prefix);
  for (int i = 0; i < kLength; ++i) {
    id += kDigits[bits % kDigits.size()];
    bits /= kDigits.size();
  }
  return id;
}

// Appends `piece` to the choice's last tool call if it continues that call, and otherwise adds it
// as a new one.
void MergeToolCall(const v1::ToolCall& piece, v1::Choice& choice) {
  if (choice.tool_calls().empty() || choice.tool_calls().rbegin()->index() != piece.index()) {
    *choice.add_tool_calls() = piece;
  } else {
    choice.mutable_tool_calls()->rbegin()->mutable_arguments()->append(piece.arguments());
  }
}

}  // namespace

ResponseBuilder::ResponseBuilder(const ServedModel& model, const PreparedRequest& request)
    : model_(model),
      request_(request),
      prompts_(request.prompts.size()),
      unfinished_choices_(static_cast<int>(request.prompts.size()) * request.choices) {
  const StopMatcher stop_matcher(request.stop_strings);
  for (const SequenceSpec& sequence : request.prompts) {
    Choice choice{.stop_matcher = stop_matcher};
    if (model.tokenizer) {
      choice.detokenizer.emplace(*model.tokenizer, sequence.tokens.prompt(),
                                 request.skip_special_tokens);
    }
    if (request.rules != nullptr) choice.parser.emplace(request.rules);
    // Replay any resumed output. The client has its text already, but part of a character, a stop
    // string or a tool call may be pending.
    v1::Choice already_sent;
    for (size_t i = 0; i < sequence.tokens.output().size() && !choice.ended; ++i) {
      AddToken(choice, sequence.tokens.output()[i], Finish::kNone, already_sent);
    }
    if (choice.ended) unfinished_choices_ = 0;
    choices_.insert(choices_.end(), request.choices, choice);
  }
}

void ResponseBuilder::AddToken(Choice& choice, TokenId token, Finish finish, v1::Choice& out) {
  ++choice.tokens;
  usage_.set_completion_tokens(usage_.completion_tokens() + 1);
  std::string text;
  if (choice.detokenizer) {
    // The parser and the grammar need the text of a marker such as <think>, even if special tokens
    // are skipped. A stop token is not kept as a marker.
    const bool is_marker = (choice.parser || request_.grammar) && model_.IsMarker(token);
    // A stop token's text is left out, unless the request asks for it.
    const bool keep_special = is_marker && finish != Finish::kStop;
    if (finish != Finish::kStop || request_.include_stop_in_output) {
      text = choice.detokenizer->Add(token, keep_special);
    }
    if (finish != Finish::kNone) text += choice.detokenizer->Finish();
  }
  text = choice.stop_matcher.Add(
      text, /*armed=*/choice.tokens > request_.prompts[0].sampling.min_tokens());
  choice.ended = finish != Finish::kNone || !choice.stop_matcher.matched().empty();
  if (choice.ended) text += choice.stop_matcher.Finish();
  if (request_.include_stop_in_output) text += choice.stop_matcher.matched();
  if (choice.parser) {
    AddParsedParts(choice.parser->Add(text, choice.ended), out);
  } else {
    *out.mutable_text() += text;
  }
}

void ResponseBuilder::AddParsedParts(const AnswerParser::Parts& parts, v1::Choice& out) const {
  *out.mutable_text() += parts.content;
  *out.mutable_reasoning() += parts.reasoning;
  for (const AnswerParser::CallPiece& piece : parts.calls) {
    v1::ToolCall call;
    call.set_index(piece.index);
    call.set_name(piece.name);
    call.set_arguments(piece.arguments);
    if (!piece.name.empty())
      call.set_id(MakeToolCallId(request_.prompts[0], out.index(), piece.index,
                                 *request_.rules->format.tools));
    MergeToolCall(call, out);
  }
}

void ResponseBuilder::FillLogprobs(TokenId token, const rank::Logprobs& logprobs,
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

void ResponseBuilder::BeginPrompt(int index, const SequenceOutput& output,
                                  v1::GenerateResponse& response) {
  const SequenceSpec& sequence = request_.prompts[index];
  if (usage_.prompt_tokens() == 0) response.set_request_id(request_.id);
  usage_.set_prompt_tokens(usage_.prompt_tokens() + sequence.prompt_length());
  usage_.set_cached_tokens(usage_.cached_tokens() + output.cached_tokens);
  const auto fill = [&](auto& out) {
    out.set_seed(static_cast<int64_t>(sequence.sampling.seed()));
    if (!request_.return_prompt) return;
    const std::span<const TokenId> prompt = sequence.tokens.prompt();
    out.mutable_prompt_token_ids()->Assign(prompt.begin(), prompt.end());
    for (int i = 0; i < output.prompt_logprobs.size() && i + 1 < sequence.prompt_length(); ++i) {
      rank::Logprobs logprobs;
      logprobs.set_chosen(output.prompt_logprobs.chosen(i));
      for (const auto [token, logprob] : output.prompt_logprobs.top(i)) {
        logprobs.add_top_tokens(token);
        logprobs.add_top_values(logprob);
      }
      FillLogprobs(prompt[i + 1], logprobs, *out.add_prompt_logprobs());
    }
  };
  if (!request_.batch) return fill(response);
  v1::PromptResult& result = *response.add_prompts();
  result.set_index(index);
  fill(result);
}

void ResponseBuilder::SetFinishReason(const Choice& choice, Finish finish, v1::Choice& out) const {
  out.set_matched_stop(choice.stop_matcher.matched());
  if (finish == Finish::kStop &&
      std::ranges::count(request_.stop_tokens, *out.token_ids().rbegin()) > 0) {
    out.set_matched_stop_token(*out.token_ids().rbegin());
  }
  const bool stopped = finish == Finish::kStop || !out.matched_stop().empty();
  const bool called =
      choice.parser && choice.parser->calls() > 0 && !request_.has_named_tool_choice;
  if (!stopped) {
    out.set_finish_reason(v1::FINISH_REASON_LENGTH);
  } else {
    out.set_finish_reason(called ? v1::FINISH_REASON_TOOL_CALLS : v1::FINISH_REASON_STOP);
  }
}

std::optional<v1::GenerateResponse> ResponseBuilder::Add(int index, const SequenceOutput& output) {
  Choice& choice = choices_[index];
  if (choice.ended) return std::nullopt;
  v1::GenerateResponse response;
  Prompt& prompt = prompts_[index / request_.choices];
  if (!prompt.begun) {
    prompt.begun = true;
    BeginPrompt(index / request_.choices, output, response);
  }
  if (const int more = output.inexact_tokens - prompt.inexact_tokens; more > 0) {
    prompt.inexact_tokens += more;
    usage_.set_inexact_tokens(usage_.inexact_tokens() + more);
  }

  v1::Choice& out = *response.add_choices();
  out.set_index(index);
  out.set_first_token_index(choice.tokens);
  choice.ended = request_.prompt_only;
  Finish finish = Finish::kNone;
  for (size_t i = 0; i < output.tokens.size() && !choice.ended; ++i) {
    const TokenId token = output.tokens[i];
    if (i + 1 == output.tokens.size()) finish = output.finish;
    AddToken(choice, token, finish, out);
    out.add_token_ids(token);
    if (i < output.logprobs.size()) FillLogprobs(token, output.logprobs[i], *out.add_logprobs());
  }
  if (!choice.ended) return response;
  SetFinishReason(choice, finish, out);
  if (--unfinished_choices_ == 0) *response.mutable_usage() = usage_;
  return response;
}

void MergeResponse(const v1::GenerateResponse& later, v1::GenerateResponse& whole) {
  // Only a stream's first message has the request id.
  if (!later.request_id().empty()) {
    whole = later;
    whole.clear_choices();
    whole.clear_prompts();
    whole.clear_usage_so_far();
  }
  if (later.has_usage()) *whole.mutable_usage() = later.usage();
  for (const v1::PromptResult& prompt : later.prompts()) {
    while (whole.prompts_size() <= prompt.index()) whole.add_prompts();
    *whole.mutable_prompts(prompt.index()) = prompt;
  }
  for (v1::Choice part : later.choices()) {
    while (whole.choices_size() <= part.index()) whole.add_choices();
    v1::Choice& choice = *whole.mutable_choices(part.index());
    *choice.mutable_text() += part.text();
    *choice.mutable_reasoning() += part.reasoning();
    for (const v1::ToolCall& piece : part.tool_calls()) MergeToolCall(piece, choice);
    part.clear_text();
    part.clear_reasoning();
    part.clear_tool_calls();
    if (!choice.token_ids().empty()) part.clear_first_token_index();
    choice.MergeFrom(part);
  }
}

}  // namespace shardwell

// Passes each token through the detokenizer, the stop matcher and the answer parser, in that order.
#include "coordinator/api/response_builder.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "base/mix.h"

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

// Returns whether an answer that has ended might have gone on. Stopping at a call's end marker
// loses nothing of that call.
bool IsCutShort(Finish finish, std::string_view matched_stop, const AnswerRules& rules) {
  if (matched_stop.empty()) return finish != Finish::kStop;
  return rules.format.tools == nullptr || matched_stop != rules.format.tools->end;
}

// Returns the kind of the last output in `parts`, if there is any. Within one token, the rest of an
// open call comes first, and a new call last.
std::optional<BlockKind> LastBlockOf(const AnswerParser::Parts& parts) {
  if (!parts.calls.empty() && !parts.calls.back().name.empty()) return BlockKind::kCall;
  if (!parts.content.empty()) return BlockKind::kText;
  if (!parts.reasoning.empty()) return BlockKind::kReasoning;
  if (!parts.calls.empty()) return BlockKind::kCall;
  return std::nullopt;
}

}  // namespace

ResponseBuilder::ResponseBuilder(const ServedModel& model, const PreparedRequest& request)
    : model_(model),
      request_(request),
      prompts_(request.prompts.size()),
      unfinished_choices_(static_cast<int>(request.prompts.size()) * request.choices) {
  if (request.finish_pooled) pooled_.resize(request.prompts.size());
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
    const bool is_marker = ((choice.parser || request_.grammar) && model_.IsMarker(token)) ||
                           (choice.parser && model_.tokenizer->IsSpecial(token) &&
                            request_.rules->IsOptionalMarker(model_.tokenizer->BytesOf(token)));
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
    const bool cut_short = IsCutShort(finish, choice.stop_matcher.matched(), *request_.rules);
    const AnswerParser::Parts parts = choice.parser->Add(text, choice.ended, cut_short);
    CountReasoning(choice, text, parts);
    if (const std::optional<BlockKind> last = LastBlockOf(parts)) choice.last_block = last;
    AddParsedParts(parts, out);
  } else {
    choice.last_block = BlockKind::kText;
    *out.mutable_text() += text;
  }
}

// A token that gives no output, such as a marker or one whose text the parser holds back, counts as
// whatever comes next. The marker that ends reasoning counts as reasoning.
void ResponseBuilder::CountReasoning(Choice& choice, std::string_view text,
                                     const AnswerParser::Parts& parts) {
  const AnswerRules& rules = *request_.rules;
  const ReasoningFormat* format =
      rules.format.reasoning != nullptr ? rules.format.reasoning : rules.unprompted_reasoning;
  if (format == nullptr) return;
  const bool has_answer = !parts.content.empty() || !parts.calls.empty();
  bool is_reasoning = !parts.reasoning.empty();
  if (!choice.past_reasoning || format->recurs) {
    std::string& recent = choice.recent_text;
    recent += text;
    const bool closes = absl::StrContains(recent, format->end);
    is_reasoning |= closes && (choice.last_block == BlockKind::kReasoning || !has_answer);
    choice.past_reasoning |= closes || has_answer;
    recent.erase(0, recent.size() - std::min(recent.size(), format->end.size() - 1));
  }
  if (is_reasoning) {
    const int more = choice.tokens - choice.classified_tokens;
    usage_.set_reasoning_tokens(usage_.reasoning_tokens() + more);
  }
  const bool ends_call = rules.format.tools != nullptr && choice.last_block == BlockKind::kCall &&
                         text == rules.format.tools->end;
  if (is_reasoning || has_answer || ends_call) choice.classified_tokens = choice.tokens;
}

void ResponseBuilder::AddParsedParts(const AnswerParser::Parts& parts, v1::Choice& out) const {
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
  *out.mutable_text() += parts.content;
  *out.mutable_reasoning() += parts.reasoning;
}

void ResponseBuilder::BeginPrompt(int index, SequenceOutput& output, CompactResponse& response) {
  const SequenceSpec& sequence = request_.prompts[index];
  if (usage_.prompt_tokens() == 0) response.message.set_request_id(request_.id);
  usage_.set_prompt_tokens(usage_.prompt_tokens() + sequence.prompt_length());
  usage_.set_cached_tokens(usage_.cached_tokens() + output.cached_tokens);
  response.prompt_logprobs.push_back(std::move(output.prompt_logprobs));
  const auto fill = [&](auto& out) {
    out.set_seed(static_cast<int64_t>(sequence.sampling.seed()));
    const std::span<const TokenId> prompt = sequence.tokens.prompt();
    if (request_.return_prompt)
      out.mutable_prompt_token_ids()->Assign(prompt.begin(), prompt.end());
  };
  if (!request_.batch) return fill(response.message);
  v1::PromptResult& result = *response.message.add_prompts();
  result.set_index(index);
  fill(result);
}

void ResponseBuilder::SetFinishReason(const Choice& choice, Finish finish, v1::Choice& out) const {
  out.set_matched_stop(choice.stop_matcher.matched());
  if (finish == Finish::kStop &&
      std::ranges::count(request_.stop_tokens, *out.token_ids().rbegin()) > 0) {
    out.set_matched_stop_token(*out.token_ids().rbegin());
  }
  const bool stopped =
      finish == Finish::kStop || !out.matched_stop().empty() || request_.finish_pooled;
  const bool called = choice.parser && choice.parser->calls() > 0 &&
                      !choice.parser->has_unfinished_call() && !request_.has_named_tool_choice;
  if (!stopped) {
    out.set_finish_reason(v1::FINISH_REASON_LENGTH);
  } else {
    out.set_finish_reason(called ? v1::FINISH_REASON_TOOL_CALLS : v1::FINISH_REASON_STOP);
  }
}

std::optional<CompactResponse> ResponseBuilder::Add(int index, SequenceOutput output) {
  Choice& choice = choices_[index];
  if (choice.ended) return std::nullopt;
  CompactResponse response;
  response.message.set_weight_version(output.weight_version);
  if (request_.finish_pooled) pooled_[index] = std::move(output.pooled);
  Prompt& prompt = prompts_[index / request_.choices];
  if (!prompt.begun) {
    prompt.begun = true;
    BeginPrompt(index / request_.choices, output, response);
  }
  if (const int more = output.inexact_tokens - prompt.inexact_tokens; more > 0) {
    prompt.inexact_tokens += more;
    usage_.set_inexact_tokens(usage_.inexact_tokens() + more);
  }

  v1::Choice& out = *response.message.add_choices();
  LogprobList& logprobs = response.choice_logprobs.emplace_back();
  out.set_index(index);
  out.set_first_token_index(choice.tokens);
  choice.ended = request_.prompt_only;
  Finish finish = Finish::kNone;
  for (size_t i = 0; i < output.tokens.size() && !choice.ended; ++i) {
    const TokenId token = output.tokens[i];
    if (i + 1 == output.tokens.size()) finish = output.finish;
    AddToken(choice, token, finish, out);
    out.add_token_ids(token);
    if (i < output.logprobs.size()) logprobs.Append(output.logprobs[i]);
  }
  *response.message.mutable_usage_so_far() = usage_;
  if (!choice.ended) return response;
  SetFinishReason(choice, finish, out);
  response.last_block = choice.last_block;
  if (--unfinished_choices_ > 0) return response;
  *response.message.mutable_usage() = usage_;
  if (request_.finish_pooled) response.pooled = request_.finish_pooled(std::move(pooled_));
  return response;
}

}  // namespace shardwell

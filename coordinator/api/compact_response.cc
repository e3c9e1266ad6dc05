// Joins the messages of a stream.
#include "coordinator/api/compact_response.h"

#include <utility>

namespace shardwell {

size_t CompactResponse::logprob_entries() const {
  size_t entries = 0;
  for (const LogprobList& list : choice_logprobs) entries += list.entries();
  for (const LogprobList& list : prompt_logprobs) entries += list.entries();
  return entries;
}

void MergeToolCall(const v1::ToolCall& piece, v1::Choice& choice) {
  if (choice.tool_calls().empty() || choice.tool_calls().rbegin()->index() != piece.index()) {
    *choice.add_tool_calls() = piece;
  } else {
    choice.mutable_tool_calls()->rbegin()->mutable_arguments()->append(piece.arguments());
  }
}

void MergeChoice(v1::Choice later, v1::Choice& choice) {
  *choice.mutable_text() += later.text();
  *choice.mutable_reasoning() += later.reasoning();
  for (const v1::ToolCall& piece : later.tool_calls()) MergeToolCall(piece, choice);
  later.clear_text();
  later.clear_reasoning();
  later.clear_tool_calls();
  if (!choice.token_ids().empty()) later.clear_first_token_index();
  choice.MergeFrom(later);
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
  for (const v1::Choice& part : later.choices()) {
    while (whole.choices_size() <= part.index()) whole.add_choices();
    MergeChoice(part, *whole.mutable_choices(part.index()));
  }
}

void MergeResponse(CompactResponse later, CompactResponse& whole) {
  const v1::GenerateResponse& message = later.message;
  MergeResponse(message, whole.message);
  whole.last_block = later.last_block;
  whole.pooled = std::move(later.pooled);
  whole.choice_logprobs.resize(whole.message.choices_size());
  for (int i = 0; i < message.choices_size(); ++i) {
    whole.choice_logprobs[message.choices(i).index()].Append(later.choice_logprobs[i]);
  }
  for (int i = 0; i < later.prompt_logprobs.size(); ++i) {
    const size_t prompt = message.prompts().empty() ? 0 : message.prompts(i).index();
    if (whole.prompt_logprobs.size() <= prompt) whole.prompt_logprobs.resize(prompt + 1);
    whole.prompt_logprobs[prompt] = std::move(later.prompt_logprobs[i]);
  }
}

}  // namespace shardwell

// Decides which messages are joined, and counts their memory.
#include "coordinator/api/response_queue.h"

#include <utility>

namespace shardwell {
namespace {

// Nothing more joins a message that has reached one of these sizes. Its event then stays under
// 64 KiB, which is the longest line that some clients read.
constexpr int kMaxJoinedTokens = 128;
constexpr size_t kMaxJoinedLogprobs = 320;
constexpr size_t kMaxJoinedBytes = 16 << 10;

// Returns the memory for the message's text, tokens and logprobs. What is appended to a string or a
// vector may take twice its size.
size_t ContentBytes(const CompactResponse& response) {
  const v1::Choice& choice = response.message.choices(0);
  size_t bytes = choice.text().size() + choice.reasoning().size() +
                 choice.token_ids_size() * sizeof(TokenId) +
                 response.logprob_entries() * sizeof(TokenLogprob);
  for (const v1::ToolCall& call : choice.tool_calls()) bytes += call.ByteSizeLong();
  return 2 * bytes;
}

}  // namespace

ResponseQueue::Entry* ResponseQueue::EntryToJoin(const CompactResponse& response) {
  if (!stream_) return entries_.empty() ? nullptr : &entries_.front();
  // The message that has the usage must be the last.
  if (entries_.size() < kMaxUnmergedMessages || response.message.has_usage()) return nullptr;
  // A message that begins a prompt is its choice's first, and so finds none.
  const auto last = last_of_choice_.find(response.message.choices(0).index());
  if (last == last_of_choice_.end()) return nullptr;
  Entry& entry = *last->second;
  const bool has_room = entry.response.message.choices(0).token_ids_size() < kMaxJoinedTokens &&
                        entry.response.choice_logprobs[0].entries() < kMaxJoinedLogprobs &&
                        entry.bytes < kMaxJoinedBytes;
  return has_room ? &entry : nullptr;
}

void ResponseQueue::Push(CompactResponse response) {
  const int index = response.message.choices(0).index();
  completion_tokens_ = response.message.usage_so_far().completion_tokens();
  waiting_tokens_ += response.message.choices(0).token_ids_size();
  size_t bytes = ContentBytes(response);
  Entry* entry = EntryToJoin(response);
  const bool is_new = entry == nullptr;
  if (is_new) {
    entry = &entries_.emplace_back();
    bytes += kBytesPerMessage;
  }
  entry->bytes += bytes;
  bytes_ += bytes;
  CompactResponse& waiting = entry->response;
  if (!stream_) {
    MergeResponse(std::move(response), waiting);
  } else if (is_new) {
    waiting = std::move(response);
    last_of_choice_[index] = entry;
  } else {
    MergeChoice(std::move(*response.message.mutable_choices(0)),
                *waiting.message.mutable_choices(0));
    waiting.choice_logprobs[0].Append(response.choice_logprobs[0]);
  }
}

bool ResponseQueue::has_next() const {
  return !entries_.empty() && (stream_ || entries_.front().response.message.has_usage());
}

CompactResponse ResponseQueue::Pop() {
  Entry& entry = entries_.front();
  CompactResponse response = std::move(entry.response);
  if (stream_) {
    const v1::Choice& choice = response.message.choices(0);
    if (last_of_choice_.at(choice.index()) == &entry) last_of_choice_.erase(choice.index());
    // Joining has changed the order of the tokens, so they are counted as they leave.
    waiting_tokens_ -= choice.token_ids_size();
    response.message.mutable_usage_so_far()->set_completion_tokens(completion_tokens_ -
                                                                   waiting_tokens_);
  }
  bytes_ -= entry.bytes;
  entries_.pop_front();
  return response;
}

}  // namespace shardwell

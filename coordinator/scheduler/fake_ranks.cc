#include "coordinator/scheduler/fake_ranks.h"

#include <algorithm>

#include "base/mix.h"

namespace shardwell {
namespace {

// `context` is the sum of the KV of every position so far.
TokenId NextToken(uint64_t context, const rank::Sampling& sampling) {
  return static_cast<TokenId>(Mix(context, sampling.seed() + sampling.choice()) % kFakeVocab);
}

}  // namespace

std::vector<TokenId> ExpectedOutput(const SequenceSpec& spec) {
  uint64_t kv = 0;
  uint64_t context = 0;
  for (TokenId token : spec.tokens) context += kv = Mix(kv, token);
  const auto& stops = spec.sampling.stop_tokens();
  std::vector<TokenId> output;
  while (spec.tokens.size() + output.size() < spec.max_length.value()) {
    output.push_back(NextToken(context, spec.sampling));
    if (std::ranges::find(stops, output.back()) != stops.end()) break;
    context += kv = Mix(kv, output.back());
  }
  return output;
}

uint64_t& FakeRanks::Kv(const Slot& slot, int position) {
  return pool_.at(slot.pages.at(position / kPageTokens))[position % kPageTokens];
}

void FakeRanks::Write(const Slot& slot, int position, TokenId token) {
  Kv(slot, position) = Mix(position > 0 ? Kv(slot, position - 1) : 0, token);
}

TokenId FakeRanks::Sample(const Slot& slot, int length) {
  uint64_t context = 0;
  for (int position = 0; position < length; ++position) context += Kv(slot, position);
  return NextToken(context, slot.state.sampling());
}

rank::RowResult FakeRanks::Run(const rank::Row& row) {
  Slot& slot = slots_[row.slot()];
  rank::SlotInit& state = slot.state;
  if (row.has_init()) state = row.init();
  slot.pages.resize(row.first_page());
  slot.pages.insert(slot.pages.end(), row.pages().begin(), row.pages().end());

  rank::RowResult result;
  if (state.tokens_size() == state.max_length()) return result;
  const int end = std::min(state.computed() + row.tokens(), state.tokens_size());
  for (int position = state.computed(); position < end; ++position) {
    Write(slot, position, state.tokens(position));
    if (state.sampling().has_prompt_logprobs() && position + 1 < state.prompt_length()) {
      result.add_prompt_logprobs()->set_chosen(static_cast<float>(position));
    }
  }
  state.set_computed(end);
  if (end < state.tokens_size()) return result;

  result.set_drafted(std::min(row.max_drafts(), state.max_length() - end - 1));
  const int right = static_cast<int>(random_() % (result.drafted() + 1));
  for (int i = 0; i <= result.drafted(); ++i) {
    const TokenId token = Sample(slot, end + i);
    if (i <= right) result.add_tokens(token);
    if (i < result.drafted()) Write(slot, end + i, i < right ? token : kFakeVocab);
  }
  state.mutable_tokens()->MergeFrom(result.tokens());
  state.set_computed(state.tokens_size() - 1);
  return result;
}

rank::StepResult FakeRanks::Execute(const rank::StepPlan& plan) {
  rank::StepResult result;
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) pool_.at(copy.to()) = pool_.at(copy.from());
  for (const rank::Row& row : plan.rows()) *result.add_rows() = Run(row);
  for (const rank::Block& block : plan.saves()) {
    std::vector<Page>& stored = store_[block.key()];
    stored.clear();
    for (uint32_t page : block.pages()) stored.push_back(pool_.at(page));
    ++saves_;
  }
  return result;
}

int FakeRanks::Restore(const rank::Restore& restore, int limit) {
  int loaded = 0;
  for (int b = 0; b < restore.blocks_size(); ++b) {
    const rank::Block& block = restore.blocks(b);
    const auto stored = store_.find(block.key());
    const bool loads = loaded == b && b < limit && stored != store_.end();
    for (int p = 0; p < block.pages_size(); ++p) {
      pool_.at(block.pages(p)) =
          loads ? stored->second[kPagesPerBlock - block.pages_size() + p] : Page{random_()};
    }
    loaded += loads ? 1 : 0;
  }
  return loaded;
}

}  // namespace shardwell

#include "coordinator/scheduler/fake_ranks.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/mix.h"

namespace shardwell {
namespace {

// `context` is the sum of the KV of every position so far.
TokenId NextToken(uint64_t context, const rank::Sampling& sampling) {
  return static_cast<TokenId>(Mix(context, sampling.seed() + sampling.choice()) % kFakeVocab);
}

}  // namespace

std::vector<TokenId> ExpectedOutput(const SequenceSpec& spec, int window) {
  std::vector<uint64_t> kv;
  const auto append = [&kv](TokenId token) {
    kv.push_back(Mix(kv.empty() ? 0 : kv.back(), token));
  };
  std::ranges::for_each(spec.tokens, append);
  const auto& stops = spec.sampling.stop_tokens();
  std::vector<TokenId> output;
  while (kv.size() < spec.max_length.value()) {
    uint64_t context = 0;
    for (size_t i = 0; i < kv.size(); ++i)
      context += kv[i] + (i + window >= kv.size() ? ~kv[i] * 3 : 0);
    output.push_back(NextToken(context, spec.sampling));
    if (std::ranges::find(stops, output.back()) != stops.end()) break;
    append(output.back());
  }
  return output;
}

FakeRanks::Cell& FakeRanks::At(const Slot& slot, int position, bool window) {
  return pools_[window ? 1 : 0].at(
      slot.pages[window ? 1 : 0].at(position / kPageTokens))[position % kPageTokens];
}

// A window that is wrong at any position, and not only where a token is sampled, spoils the rest.
void FakeRanks::Write(const Slot& slot, int position, TokenId token) {
  uint64_t kv = Mix(position > 0 ? Kv(slot, position - 1, false) : 0, token);
  if (const int oldest = std::max(0, position + 1 - window_); oldest < position) {
    kv += ~Kv(slot, oldest, true) - Kv(slot, oldest, false);
  }
  At(slot, position, false) = {kv, slot.foreign};
  if (window_ > 0) At(slot, position, true) = {~kv, slot.foreign};
}

bool FakeRanks::ReadsForeign(const Slot& slot) {
  const int end = slot.state.computed();
  for (int i = 0; i < end; ++i) {
    if (At(slot, i, false).foreign || (i + window_ > end && At(slot, i, true).foreign)) return true;
  }
  return false;
}

TokenId FakeRanks::Sample(const Slot& slot, int length) {
  uint64_t context = 0;
  for (int i = 0; i < length; ++i)
    context += Kv(slot, i, false) + (i + window_ >= length ? Kv(slot, i, true) * 3 : 0);
  return NextToken(context, slot.state.sampling());
}

rank::RowResult FakeRanks::Run(const rank::Row& row) {
  Slot& slot = slots_[row.slot()];
  rank::SlotInit& state = slot.state;
  if (row.has_init()) state = row.init();
  auto& [pages, window_pages] = slot.pages;
  pages.resize(row.first_page());
  pages.insert(pages.end(), row.pages().begin(), row.pages().end());
  window_pages.resize(row.first_window_page());
  window_pages.insert(window_pages.end(), row.window_pages().begin(), row.window_pages().end());

  rank::RowResult result;
  if (state.tokens_size() == state.max_length()) return result;
  slot.foreign = ReadsForeign(slot);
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
  const int right = static_cast<int>(Mix(end, state.tokens(end - 1)) % (result.drafted() + 1));
  for (int i = 0; i <= result.drafted(); ++i) {
    const TokenId token = Sample(slot, end + i);
    if (i <= right) {
      result.add_tokens(token);
      result.add_logprobs()->set_chosen(slot.foreign ? 1 : 0);
    }
    if (i < result.drafted()) Write(slot, end + i, i < right ? token : kFakeVocab);
  }
  state.mutable_tokens()->MergeFrom(result.tokens());
  state.set_computed(state.tokens_size() - 1);
  return result;
}

rank::StepResult FakeRanks::Execute(const rank::StepPlan& plan) {
  rank::StepResult result;
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) {
    std::vector<Page>& pool = pools_[copy.window() ? 1 : 0];
    pool.at(copy.to()) = pool.at(copy.from());
  }
  for (const rank::Row& row : plan.rows()) *result.add_rows() = Run(row);
  return result;
}

void FakeRanks::Export(const rank::StepPlan& plan) {
  for (const rank::Block& block : plan.saves()) {
    if (block.window() && drop_period_ > 0 && random_() % drop_period_ == 0) continue;
    std::vector<Page>& stored = (*store_)[{block.key(), block.window()}];
    stored.clear();
    for (uint32_t page : block.pages()) stored.push_back(pools_[block.window() ? 1 : 0].at(page));
    for (Page& page : stored) {
      CHECK(block.inexact() || std::ranges::none_of(page, &Cell::foreign));
      page[0].foreign = block.inexact();
    }
    saves_ += block.reused() ? 0 : 1;
  }
}

rank::Restored FakeRanks::Restore(const rank::Restore& restore, int limit) {
  rank::Restored restored;
  restored.set_id(restore.id());
  for (int b = 0; b < restore.blocks_size(); ++b) {
    const rank::Block& block = restore.blocks(b);
    const auto stored = store_->find({block.key(), block.window()});
    const bool loads = restored.blocks() == b && b < limit && stored != store_->end();
    const bool foreign = !loads || stored->second[0][0].foreign ||
                         (foreign_period_ > 0 && random_() % foreign_period_ == 0);
    for (int p = 0; p < block.pages_size(); ++p) {
      Page& page = pools_[block.window() ? 1 : 0].at(block.pages(p));
      page = loads ? stored->second[kPagesPerBlock - block.pages_size() + p] : Page{{{random_()}}};
      for (Cell& cell : page) cell.foreign = foreign;
    }
    if (loads) restored.set_blocks(b + 1);
    if (!foreign && restored.exact_blocks() == b) restored.set_exact_blocks(b + 1);
  }
  return restored;
}

}  // namespace shardwell

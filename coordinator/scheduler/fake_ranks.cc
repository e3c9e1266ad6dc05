#include "coordinator/scheduler/fake_ranks.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "absl/log/check.h"
#include "base/mix.h"
#include "base/sha256.h"
#include "model/retention.h"

namespace shardwell {
namespace {

// The window pool holds the complement of the prefix pool's KV. Sampling gives it this weight, so
// that the two do not cancel out in a sum.
constexpr uint64_t kWindowWeight = 3;

// Applies the row's changes to its slot's page tables, which are indexed by pool.
void UpdatePageTables(const rank::Row& row, std::span<std::vector<uint32_t>> tables) {
  for (int pool = 0; pool < row.page_tables_size(); ++pool) {
    const rank::PageTableUpdate& update = row.page_tables(pool);
    tables[pool].resize(update.first_page());
    tables[pool].insert(tables[pool].end(), update.pages().begin(), update.pages().end());
  }
}

// `context` is the sum of all the KV that the token attends to. The token also depends on the
// mask's text, so a wrong or missing mask changes the output.
TokenId NextToken(uint64_t context, const rank::Sampling& sampling, std::string_view mask) {
  const uint64_t noise =
      std::accumulate(mask.begin(), mask.end(), sampling.seed() + sampling.choice(), Mix);
  return static_cast<TokenId>(Mix(context, noise) % kFakeVocab);
}

uint64_t HashOfAdapter(std::string_view bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), uint64_t{1}, Mix);
}

std::string FakeMask(std::span<const TokenId> output) {
  return std::to_string(std::accumulate(output.begin(), output.end(), uint64_t{1}, Mix));
}

}  // namespace

std::vector<TokenId> ExpectedOutput(const SequenceSpec& spec, int window, int weights) {
  const uint64_t variant = weights + (spec.adapter ? HashOfAdapter(spec.adapter->bytes) : 0);
  std::vector<uint64_t> kv;
  const auto append = [&](TokenId token) {
    kv.push_back(Mix(kv.empty() ? 0 : kv.back(), token) + variant);
  };
  std::ranges::for_each(spec.tokens.prompt(), append);
  std::vector<TokenId> output;
  while (kv.size() < spec.max_length.value()) {
    uint64_t context = 0;
    for (size_t i = 0; i < kv.size(); ++i) {
      context += kv[i];
      if (i + window >= kv.size()) context += ~kv[i] * kWindowWeight;
    }
    output.push_back(
        NextToken(context, spec.sampling, spec.sampling.constrained() ? FakeMask(output) : ""));
    if (spec.StopsAt(output.back())) break;
    append(output.back());
  }
  return output;
}

void SetFakeGrammar(SequenceSpec& spec) {
  spec.sampling.set_constrained(true);
  spec.masks = [seen = std::make_shared<std::vector<TokenId>>()](
                   int first, std::span<const TokenId> output,
                   std::span<const TokenId> /*drafts*/) {
    CHECK_LE(first, seen->size());
    CHECK_GE(first + output.size(), seen->size());
    seen->resize(first);
    seen->insert(seen->end(), output.begin(), output.end());
    return std::vector{FakeMask(*seen)};
  };
}

void SetFakeAdapter(SequenceSpec& spec, const std::string& bytes) {
  const std::string digest = ToHex(Sha256().Update(bytes).Finish());
  spec.adapter = std::make_shared<PackedAdapter>(PackedAdapter{digest, /*rank=*/1, bytes});
  spec.tokens = SequenceTokens(spec.tokens.prompt(), {spec.tokens.scope().salt, digest});
}

void SetPooling(SequenceSpec& spec, rank::Pooling pooling) {
  spec.sampling.set_pooling(pooling);
  spec.sampling.clear_prompt_logprobs();
  spec.sampling.clear_constrained();
  spec.max_length = spec.length() + 1;
}

void SetStopToken(SequenceSpec& spec, TokenId token) {
  rank::Sampling lists;
  lists.add_stop_tokens(token);
  spec.sampling_lists = std::make_shared<rank::Sampling>(std::move(lists));
}

void FakeRanks::LoadAdapter(int slot, std::string_view bytes) {
  adapters_[slot] = HashOfAdapter(bytes);
}

// Returns what the weights and the adapter add to each token's KV.
uint64_t FakeRanks::VariantOf(const Slot& slot) const {
  return weights_ + (slot.state.has_adapter_slot() ? adapters_.at(slot.state.adapter_slot()) : 0);
}

FakeRanks::Cell& FakeRanks::CellAt(const Slot& slot, int pool, int position) {
  return pools_[pool].at(slot.tables[pool].at(position / kPageTokens))[position % kPageTokens];
}

void FakeRanks::WriteKv(const Slot& slot, int position, TokenId token) {
  uint64_t kv =
      Mix(position > 0 ? CellAt(slot, kPrefixPool, position - 1).kv : 0, token) + VariantOf(slot);
  // This adds 0 if the oldest cell of the window is right. So a window that is wrong at any
  // position, and not only where a token is sampled, spoils all that follows.
  if (const int oldest = std::max(0, position + 1 - window_); oldest < position) {
    kv += ~CellAt(slot, kFakeWindowPool, oldest).kv - CellAt(slot, kPrefixPool, oldest).kv;
  }
  CellAt(slot, kPrefixPool, position) = {kv, slot.inexact};
  if (window_ > 0) CellAt(slot, kFakeWindowPool, position) = {~kv, slot.inexact};
}

void FakeRanks::Apply(const Slot& slot, const rank::Row& row, int position, TokenId token) {
  if (!recurrent_) return WriteKv(slot, position, token);
  Cell& state = StateAt(slot.state.state_page());
  state = {Mix(position > 0 ? state.kv : 0, token) + VariantOf(slot), slot.inexact};
  CellAt(slot, kPrefixPool, position) = state;
  for (const rank::Snapshot& snapshot : row.snapshots()) {
    if (snapshot.position() == position + 1) pools_[kFakeStatePool].at(snapshot.page()) = {state};
  }
}

// Returns whether the slot's next token attends to inexact KV: in any earlier cell of the prefix
// pool, or in the last `window_` - 1 cells of the window pool, or in its state.
bool FakeRanks::ReadsInexactKv(const Slot& slot) {
  const int end = slot.state.computed();
  for (int i = 0; i < end; ++i) {
    if (CellAt(slot, kPrefixPool, i).inexact) return true;
    if (i + window_ > end && CellAt(slot, kFakeWindowPool, i).inexact) return true;
  }
  return recurrent_ && end > 0 && StateAt(slot.state.state_page()).inexact;
}

// Returns the token that follows the slot's first `length` tokens.
TokenId FakeRanks::Sample(const Slot& slot, int length, std::string_view mask) {
  uint64_t context = 0;
  for (int i = 0; i < length; ++i) {
    context += CellAt(slot, kPrefixPool, i).kv;
    if (i + window_ >= length) context += CellAt(slot, kFakeWindowPool, i).kv * kWindowWeight;
  }
  return NextToken(context, slot.state.sampling(), mask);
}

rank::RowResult FakeRanks::RunRow(const rank::Row& row, std::string_view mask) {
  Slot& slot = slots_[row.slot()];
  rank::SlotInit& state = slot.state;
  if (row.has_init()) state = row.init();
  CHECK(state.sampling().pooling() != rank::MEAN || row.init().computed() == 0);
  UpdatePageTables(row, slot.tables);

  rank::RowResult result;
  if (state.tokens_size() == state.max_length()) return result;
  slot.inexact = ReadsInexactKv(slot);
  const int end = std::min(state.computed() + row.tokens(), state.tokens_size());
  for (int position = state.computed(); position < end; ++position) {
    Apply(slot, row, position, state.tokens(position));
    if (state.sampling().has_prompt_logprobs() && position + 1 < state.prompt_length()) {
      result.add_prompt_logprobs()->set_chosen(static_cast<float>(position));
    }
  }
  state.set_computed(end);
  if (end < state.tokens_size()) return result;
  if (state.sampling().pooling() != rank::NO_POOLING) {
    result.add_pooled(static_cast<float>(Sample(slot, end, mask)));
    return result;
  }

  const int max_drafts = state.sampling().constrained() ? 0 : row.max_drafts();
  result.set_drafted(std::min(max_drafts, state.max_length() - end - 1));
  const int accepted = static_cast<int>(Mix(end, state.tokens(end - 1)) % (result.drafted() + 1));
  for (int i = 0; i <= result.drafted(); ++i) {
    const TokenId token = Sample(slot, end + i, mask);
    if (i <= accepted) {
      result.add_tokens(token);
      result.add_logprobs()->set_chosen(slot.inexact ? 1 : 0);
    }
    if (i < accepted) Apply(slot, row, end + i, token);
    // A rejected draft writes its KV too. It is a token that the model never samples.
    if (i >= accepted && i < result.drafted()) WriteKv(slot, end + i, kFakeVocab);
  }
  state.mutable_tokens()->MergeFrom(result.tokens());
  state.set_computed(state.tokens_size() - 1);
  return result;
}

rank::MaskRequest FakeRanks::RequestMasks(const rank::StepPlan& plan) const {
  rank::MaskRequest request;
  request.set_epoch(plan.epoch());
  request.set_step(plan.step());
  for (int i = 0; i < plan.rows_size(); ++i) {
    const rank::Row& row = plan.rows(i);
    const rank::SlotInit& state = row.has_init() ? row.init() : slots_.at(row.slot()).state;
    if (state.sampling().constrained() && state.tokens_size() < state.max_length() &&
        state.computed() + row.tokens() >= state.tokens_size()) {
      request.add_rows()->set_index(i);
    }
  }
  return request;
}

rank::StepResult FakeRanks::Execute(const rank::StepPlan& plan, const rank::Masks& masks) {
  std::vector<std::string_view> row_masks(plan.rows_size());
  const rank::MaskRequest request = RequestMasks(plan);
  CHECK_EQ(masks.mask_indexes_size(), request.rows_size());
  for (int i = 0; i < request.rows_size(); ++i) {
    row_masks[request.rows(i).index()] = masks.masks(static_cast<int>(masks.mask_indexes(i)));
  }

  rank::StepResult result;
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) {
    std::vector<Page>& pages = pools_[copy.pool()];
    pages.at(copy.to()) = pages.at(copy.from());
  }
  for (int i = 0; i < plan.rows_size(); ++i)
    *result.add_rows() = RunRow(plan.rows(i), row_masks[i]);
  return result;
}

void FakeRanks::Export(const rank::StepPlan& plan) {
  for (const rank::Block& block : plan.saves()) {
    const auto pool = static_cast<int>(block.pool());
    if (pool != kPrefixPool && drop_period_ > 0 && random_() % drop_period_ == 0) continue;
    std::vector<Page>& stored = (*store_)[{block.key(), pool}];
    stored.clear();
    for (uint32_t page : block.pages()) stored.push_back(pools_[pool].at(page));
    for (Page& page : stored) {
      CHECK(block.inexact() || std::ranges::none_of(page, &Cell::inexact));
      // Restore reads the block's mark from its first cell.
      page[0].inexact = block.inexact();
    }
    if (!block.reused()) ++saves_;
  }
}

bool FakeRanks::RestoresInexact(const std::vector<Page>& stored) {
  return stored[0][0].inexact || (inexact_period_ > 0 && random_() % inexact_period_ == 0);
}

rank::Restored FakeRanks::RestoreLast(const rank::Restore& restore, int max_blocks) {
  rank::Restored restored;
  restored.set_id(restore.id());
  Cell& state = StateAt(restore.blocks(0).pages(0));
  state = {random_(), true};
  for (int b = restore.blocks_size(); b > std::max(restore.blocks_size() - max_blocks, 0); --b) {
    const auto stored = store_->find({restore.blocks(b - 1).key(), kFakeStatePool});
    if (stored == store_->end()) continue;
    state = {stored->second[0][0].kv, RestoresInexact(stored->second)};
    restored.set_blocks(b);
    restored.set_exact_blocks(state.inexact ? 0 : b);
    break;
  }
  return restored;
}

rank::Restored FakeRanks::Restore(const rank::Restore& restore, int max_blocks) {
  if (restore.takes_last()) return RestoreLast(restore, max_blocks);
  rank::Restored restored;
  restored.set_id(restore.id());
  for (int b = 0; b < restore.blocks_size(); ++b) {
    const rank::Block& block = restore.blocks(b);
    const auto stored = store_->find({block.key(), static_cast<int>(block.pool())});
    const bool loads = restored.blocks() == b && b < max_blocks && stored != store_->end();
    const bool inexact = !loads || RestoresInexact(stored->second);
    for (int p = 0; p < block.pages_size(); ++p) {
      Page& page = pools_[block.pool()].at(block.pages(p));
      page = loads ? stored->second[kPagesPerBlock - block.pages_size() + p] : Page{{{random_()}}};
      for (Cell& cell : page) cell.inexact = inexact;
    }
    if (loads) restored.set_blocks(b + 1);
    if (!inexact && restored.exact_blocks() == b) restored.set_exact_blocks(b + 1);
  }
  return restored;
}

}  // namespace shardwell

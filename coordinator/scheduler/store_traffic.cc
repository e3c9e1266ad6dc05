#include "coordinator/scheduler/store_traffic.h"

#include <algorithm>
#include <utility>

#include "cache_store/block_key.h"

namespace shardwell {

rank::Block KeyChain::Describe(const SequenceSpec& sequence, const PageTable& pages, size_t index,
                               size_t first_page) {
  const auto tokens_of = [&](size_t block) {
    return std::span(sequence.tokens).subspan(block * kBlockTokens, kBlockTokens);
  };
  while (keys_.size() <= index) {
    keys_.push_back(
        BlockKey(keys_.empty() ? "" : keys_.back(), sequence.salt, tokens_of(keys_.size())));
  }
  rank::Block block;
  block.set_key(keys_[index]);
  if (index > 0) block.set_parent_key(keys_[index - 1]);
  block.set_start(static_cast<int>(index * kBlockTokens));
  block.mutable_tokens()->Assign(tokens_of(index).begin(), tokens_of(index).end());
  for (size_t p = std::max(first_page, index * kPagesPerBlock); p < (index + 1) * kPagesPerBlock;
       ++p) {
    block.add_pages(pages[p].group().index());
  }
  return block;
}

void StoreTraffic::QueueSave(const SequenceSpec& sequence, const PageTable& pages, size_t index,
                             KeyChain& keys) {
  saves_.push_back(keys.Describe(sequence, pages, index));
  for (size_t p = 0; p < kPagesPerBlock; ++p) {
    save_pages_.push_back(pages[index * kPagesPerBlock + p].Share());
  }
}

void StoreTraffic::TakeSaves(rank::StepPlan& plan, PageTable& pinned) {
  for (rank::Block& block : saves_) *plan.add_saves() = std::move(block);
  for (PageLease& lease : save_pages_) pinned.push_back(std::move(lease));
  saves_.clear();
  save_pages_.clear();
}

rank::Restore StoreTraffic::BeginRestore(const SequenceSpec& sequence, PageTable pages, size_t hit,
                                         KeyChain& keys) {
  rank::Restore message;
  message.set_id(next_restore_++);
  for (size_t index = hit / kPagesPerBlock; index < pages.size() / kPagesPerBlock; ++index) {
    *message.add_blocks() = keys.Describe(sequence, pages, index, hit);
  }
  restores_.emplace(message.id(),
                    Restore{sequence.id, sequence.salt, sequence.tokens, std::move(pages), hit});
  return message;
}

std::optional<StoreTraffic::Ended> StoreTraffic::EndRestore(uint64_t id, int blocks) {
  auto node = restores_.extract(id);
  if (node.empty()) return std::nullopt;
  auto& [sequence, salt, tokens, pages, hit] = node.mapped();
  const size_t end =
      std::clamp((hit / kPagesPerBlock + std::max(blocks, 0)) * kPagesPerBlock, hit, pages.size());
  for (size_t p = hit; p < end; ++p) {
    if (auto twin = cache_.Publish(salt, tokens, pages, p)) pages[p] = *std::move(twin);
  }
  return Ended{sequence, static_cast<int>((end - hit) * kPageTokens)};
}

void StoreTraffic::ForEachTable(absl::FunctionRef<void(const PageTable&)> visit) const {
  visit(save_pages_);
  for (const auto& [id, restore] : restores_) visit(restore.pages);
}

}  // namespace shardwell

#include "coordinator/scheduler/store_traffic.h"

#include <algorithm>
#include <utility>

#include "cache_store/block_key.h"

namespace shardwell {

namespace {

void SetPages(rank::Block& block, std::span<const PageLease> pages, bool window) {
  for (const PageLease& lease : pages) block.add_pages(lease.group().index());
  block.set_window(window);
}

}  // namespace

rank::Block KeyChain::Describe(const SequenceSpec& sequence, size_t index) {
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
  return block;
}

void StoreTraffic::QueueSave(rank::Block block, std::span<const PageLease> pages, bool window) {
  SetPages(saves_.emplace_back(std::move(block)), pages, window);
  for (const PageLease& lease : pages) save_pages_.push_back(lease.Share());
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
    const size_t end = (index + 1) * kPagesPerBlock;
    SetPages(*message.add_blocks() = keys.Describe(sequence, index),
             std::span(pages).first(end).subspan(std::max(hit, end - kPagesPerBlock)), false);
  }
  restores_.emplace(message.id(),
                    Restore{sequence.id, sequence.salt, sequence.tokens, std::move(pages), hit});
  return message;
}

rank::Restore StoreTraffic::BeginWindowRestore(const SequenceSpec& sequence, PageTable hit,
                                               size_t usable, WindowTable window, KeyChain& keys) {
  rank::Restore message;
  message.set_id(next_restore_++);
  for (size_t page = window.first; page < window.end(); page += kPagesPerBlock) {
    SetPages(*message.add_blocks() = keys.Describe(sequence, page / kPagesPerBlock),
             {&window.at(page), kPagesPerBlock}, true);
  }
  restores_.emplace(message.id(), Restore{.sequence = sequence.id,
                                          .pages = std::move(hit),
                                          .hit = usable,
                                          .window = std::move(window)});
  return message;
}

StoreTraffic::Ended StoreTraffic::EndWindowRestore(const Restore& restore,
                                                   const WindowTable& window, size_t blocks) {
  const size_t end = std::min(window.first + blocks * kPagesPerBlock, window.end());
  for (size_t p = window.first; p < end; ++p)
    windows_.Publish(restore.pages[p].group(), window.at(p).group());
  if (end < window.end()) return {restore.sequence, 0, end / kPagesPerBlock};
  return {restore.sequence, static_cast<int>((end - restore.hit) * kPageTokens)};
}

std::optional<StoreTraffic::Ended> StoreTraffic::EndRestore(uint64_t id, int blocks) {
  auto node = restores_.extract(id);
  if (node.empty()) return std::nullopt;
  auto& [sequence, salt, tokens, pages, hit, window] = node.mapped();
  if (window) return EndWindowRestore(node.mapped(), *window, std::max(blocks, 0));
  const size_t end =
      std::clamp((hit / kPagesPerBlock + std::max(blocks, 0)) * kPagesPerBlock, hit, pages.size());
  for (size_t p = hit; p < end; ++p) {
    if (auto twin = cache_.Publish(salt, tokens, pages, p)) pages[p] = *std::move(twin);
  }
  return Ended{sequence, static_cast<int>((end - hit) * kPageTokens)};
}

void StoreTraffic::ForEachTable(absl::FunctionRef<void(const PageTable&)> visit) const {
  visit(save_pages_);
  for (const auto& [id, restore] : restores_) {
    visit(restore.pages);
    if (restore.window) visit(restore.window->pages);
  }
}

}  // namespace shardwell

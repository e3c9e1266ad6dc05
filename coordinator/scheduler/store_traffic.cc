#include "coordinator/scheduler/store_traffic.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cache_store/format/block_key.h"

namespace shardwell {

namespace {

std::span<const TokenId> TokensOf(const SequenceSpec& sequence, size_t block) {
  return std::span(sequence.tokens).subspan(block * kBlockTokens, kBlockTokens);
}

void SetPages(rank::Block& block, std::span<const PageLease> pages, bool window) {
  for (const PageLease& lease : pages) block.add_pages(lease.group().index());
  block.set_window(window);
}

}  // namespace

const std::string& KeyChain::Key(const SequenceSpec& sequence, size_t index) {
  while (keys_.size() <= index) {
    keys_.push_back(BlockKey(keys_.empty() ? "" : keys_.back(), sequence.salt,
                             TokensOf(sequence, keys_.size())));
  }
  return keys_[index];
}

rank::Block KeyChain::Describe(const SequenceSpec& sequence, size_t index) {
  rank::Block block;
  block.set_key(Key(sequence, index));
  if (index > 0) block.set_parent_key(keys_[index - 1]);
  block.set_start(static_cast<int>(index * kBlockTokens));
  const std::span<const TokenId> tokens = TokensOf(sequence, index);
  block.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return block;
}

void StoreTraffic::QueueSave(rank::Block block, std::span<const PageLease> pages, bool window) {
  block.set_inexact(std::ranges::any_of(pages, &PageLease::inexact));
  SetPages(saves_.emplace_back(std::move(block)), pages, window);
  for (const PageLease& lease : pages) save_pages_.push_back(lease.Share());
}

void StoreTraffic::TakeSaves(rank::StepPlan& plan) {
  if (saves_.empty()) return;
  for (rank::Block& block : saves_) *plan.add_saves() = std::move(block);
  saves_.clear();
  exports_.push_back(std::exchange(save_pages_, {}));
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
  Begin({sequence.id, sequence.salt, sequence.tokens, std::move(pages), hit}, message);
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
  Begin({.sequence = sequence.id,
         .pages = std::move(hit),
         .hit = usable,
         .window = std::move(window)},
        message);
  return message;
}

void StoreTraffic::Begin(Restore restore, const rank::Restore& message) {
  for (const rank::Block& block : message.blocks()) {
    claims(block.window()).Claim(restore.keys.emplace_back(block.key()), message.id());
  }
  restores_.emplace(message.id(), std::move(restore));
}

std::optional<StoreTraffic::Ended> StoreTraffic::EndRestore(const rank::Restored& restored) {
  auto node = restores_.extract(restored.id());
  if (node.empty()) return std::nullopt;
  auto& [sequence, salt, tokens, pages, hit, window, keys] = node.mapped();
  Ended ended{sequence};
  for (const std::string& key : keys) {
    std::ranges::copy(claims(window.has_value()).Release(key, restored.id()),
                      std::back_inserter(ended.followers));
  }
  const size_t first = window ? window->first : hit;
  const auto end_of = [&](int64_t blocks) {
    const size_t end = (first / kPagesPerBlock + std::max<int64_t>(blocks, 0)) * kPagesPerBlock;
    return std::clamp(end, first, pages.size());
  };
  const size_t end = end_of(restored.blocks());
  for (size_t p = first; p < end; ++p) {
    (window ? window->at(p) : pages[p]).set_inexact(p >= end_of(restored.exact_blocks()));
    if (window) {
      windows_.Publish(pages[p].group(), window->at(p).group());
    } else if (auto twin = cache_.Publish(salt, tokens, pages, p)) {
      pages[p] = *std::move(twin);
    }
  }
  if (window && end < pages.size()) {
    ended.missing_window_block = end / kPagesPerBlock;
    return ended;
  }
  ended.tokens = static_cast<int>((end - hit) * kPageTokens);
  ended.host_tokens =
      restored.host_blocks() >= restored.blocks()
          ? ended.tokens
          : static_cast<int>((end_of(restored.host_blocks()) - first) * kPageTokens);
  return ended;
}

void StoreTraffic::ForEachTable(absl::FunctionRef<void(const PageTable&)> visit) const {
  visit(save_pages_);
  for (const PageTable& pages : exports_) visit(pages);
  for (const auto& [id, restore] : restores_) {
    visit(restore.pages);
    if (restore.window) visit(restore.window->pages);
  }
}

}  // namespace shardwell

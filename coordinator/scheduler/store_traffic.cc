#include "coordinator/scheduler/store_traffic.h"

#include <algorithm>
#include <utility>

#include "coordinator/scheduler/plan_encoding.h"

namespace shardwell {

void StoreTraffic::QueueSave(rank::Block block, int pool, std::span<const PageLease> pages) {
  block.set_inexact(std::ranges::any_of(pages, &PageLease::inexact));
  SetBlockPages(pool, pages, block);
  queued_saves_.push_back(std::move(block));
  for (const PageLease& page : pages) queued_pages_.Add(page.Share());
}

void StoreTraffic::TakeSaves(rank::StepPlan& plan) {
  if (queued_saves_.empty()) return;
  for (rank::Block& block : queued_saves_) *plan.add_saves() = std::move(block);
  queued_saves_.clear();
  exports_.push_back(std::exchange(queued_pages_, {}));
}

rank::Restore StoreTraffic::BeginRestore(PendingRestore restore, SequenceBlocks& blocks) {
  rank::Restore message;
  message.set_epoch(epoch_);
  message.set_id(next_restore_id_++);
  message.set_takes_last(!restore.candidate_edges.empty());
  const PageTable& table = restore.tables[restore.pool];
  for (const size_t edge : restore.candidate_edges) {
    rank::Block& block = *message.add_blocks();
    block = blocks.Describe(edge - 1);
    SetBlockPages(restore.pool, table.leases(), block);
  }
  const size_t end = message.takes_last() ? 0 : table.end() / kPagesPerBlock;
  for (size_t index = restore.first_page / kPagesPerBlock; index < end; ++index) {
    rank::Block& block = *message.add_blocks();
    block = blocks.Describe(index);
    // The pool may have the first pages of the first block already.
    const size_t first_page = std::max(restore.first_page, index * kPagesPerBlock);
    SetBlockPages(restore.pool, table.Slice(first_page, (index + 1) * kPagesPerBlock), block);
  }
  std::vector<std::string> block_keys;
  for (const rank::Block& block : message.blocks()) {
    claims_[restore.pool].Claim(block.key(), message.id());
    block_keys.push_back(block.key());
  }
  restores_.emplace(message.id(), RestoreEntry{std::move(restore), std::move(block_keys)});
  return message;
}

std::optional<PendingRestore> StoreTraffic::EndRestore(uint64_t id,
                                                       std::vector<SequenceId>& woken) {
  auto node = restores_.extract(id);
  if (node.empty()) return std::nullopt;
  RestoreEntry& entry = node.mapped();
  for (const std::string& key : entry.block_keys) {
    claims_[entry.restore.pool].Release(key, id, woken);
  }
  return std::move(entry.restore);
}

void StoreTraffic::VisitSaveLeases(
    absl::FunctionRef<void(std::span<const PageLease>)> visit) const {
  visit(queued_pages_.leases());
  for (const PinnedPages& pages : exports_) visit(pages.leases());
}

void StoreTraffic::VisitLeases(absl::FunctionRef<void(std::span<const PageLease>)> visit) const {
  VisitSaveLeases(visit);
  for (const auto& [id, entry] : restores_) {
    for (const PageTable& table : entry.restore.tables) visit(table.leases());
  }
}

}  // namespace shardwell

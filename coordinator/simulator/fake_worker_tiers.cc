// How a FakeWorker saves and restores blocks: with its host tier, those of others, and the store.
#include <utility>

#include "coordinator/simulator/fake_worker.h"

namespace shardwell {

// An export may end with its step, or several steps later.
void FakeWorker::FinishExports() {
  for (; !exports_.empty() && !holds_exports && world_.Below(4) > 0; exports_.pop_front()) {
    const rank::StepPlan& plan = exports_.front();
    if (model_) Export(plan);
    rank::Exported& exported = *outbox.emplace_back().mutable_exported();
    exported.set_epoch(plan.epoch());
    exported.set_step(plan.step());
  }
}

void FakeWorker::Export(const rank::StepPlan& plan) {
  transfers_->clear();
  model_->Export(plan);
  for (const rank::Block& block : plan.saves()) {
    const auto& [key, pages] = *transfers_->find({block.key(), block.pool()});
    if (world_.host_blocks > 0 && !block.behind_window() &&
        (!block.reused() || block.hands_off())) {
      host_tiers_.Keep(block, pages);
    }
    for (int head = *rank_; head < kMaxFakeSize && world_.has_store; head += size_) {
      world_.stores[{files_.weights, head}].insert_or_assign(key, pages);
    }
  }
}

// Returns a block from the source that has this rank's head, or null if that fails.
const FakeHostTiers::Pages* FakeWorker::Fetch(const rank::Restore& restore,
                                              const rank::Block& block) {
  for (const uint32_t index : block.sources()) {
    const rank::BlockSource& source = restore.sources(static_cast<int>(index));
    const auto peer = world_.workers.find(source.address());
    if (peer == world_.workers.end() || source.size() < 1) continue;
    if (source.rank() != *rank_ % source.size()) continue;
    // A shard of other weights fails verification.
    if (peer->second->files_.weights != files_.weights) continue;
    if (!peer->second->reachable || isolated || (world_.damages_fetches && world_.Below(3) == 0)) {
      ++world_.failed_fetches;
    } else if (const auto* pages = peer->second->host_tiers_.Find(source.tier(), block)) {
      return pages;
    }
  }
  return nullptr;
}

// Puts the blocks that this rank can get into transfers_ and its host tier. Returns how many of
// them came from host tiers, in a Restored.
rank::Restored FakeWorker::Gather(const rank::Restore& restore) {
  transfers_->clear();
  rank::Restored origins;
  int reads_left = world_.store_fails ? world_.Below(3) : restore.blocks_size();
  for (const rank::Block& block : restore.blocks()) {
    const FakeRanks::Store::key_type key{block.key(), block.pool()};
    const FakeHostTiers::Pages* pages = host_tiers_.Find(block);
    if (pages != nullptr) origins.set_host_blocks(origins.host_blocks() + 1);
    if (pages == nullptr) pages = Fetch(restore, block);
    if (pages != nullptr) origins.set_host_or_peer_blocks(origins.host_or_peer_blocks() + 1);
    const FakeRanks::Store& store = world_.stores[{files_.weights, *rank_}];
    if (pages == nullptr && store.contains(key) && reads_left-- > 0) pages = &store.at(key);
    if (pages == nullptr && !restore.takes_last()) break;
    if (pages == nullptr) continue;
    const FakeHostTiers::Pages& copy = (*transfers_)[key] = *pages;
    if (world_.host_blocks > 0) host_tiers_.Keep(block, copy);
  }
  return origins;
}

void FakeWorker::FinishRestores() {
  for (; !restores_.empty() && restores_.begin()->first <= world_.clock.now;
       restores_.erase(restores_.begin())) {
    const rank::CoordinatorMessage& message = *restores_.begin()->second;
    if (message.has_prefetch()) {
      if (model_) Gather(message.prefetch());
      continue;
    }
    const rank::Restore& restore = message.restore();
    rank::Restored restored;
    if (model_) {
      restored = Gather(restore);
      restored.MergeFrom(model_->Restore(restore, restore.blocks_size()));
    }
    restored.set_id(restore.id());
    restored.set_epoch(restore.epoch());
    *outbox.emplace_back().mutable_restored() = std::move(restored);
  }
}

}  // namespace shardwell

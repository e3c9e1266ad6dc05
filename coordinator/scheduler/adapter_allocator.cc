#include "coordinator/scheduler/adapter_allocator.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace shardwell {

void AdapterAllocator::Open(const SequenceSpec& spec) {
  if (spec.adapter == nullptr) return;
  Waiters& waiters = waiting_[spec.adapter->digest];
  waiters.adapter = spec.adapter;
  waiters.sequences.insert(QueueOrderOf(spec));
  changed_ = true;
}

void AdapterAllocator::Close(const SequenceSpec& spec) {
  if (spec.adapter == nullptr) return;
  changed_ = true;
  if (const auto it = waiting_.find(spec.adapter->digest); it != waiting_.end()) {
    it->second.sequences.erase(QueueOrderOf(spec));
    if (it->second.sequences.empty()) waiting_.erase(it);
  }
  const std::optional<int> slot = Find(spec.adapter->digest);
  if (slot && slots_[*slot].users.erase(spec.id) > 0) slots_[*slot].last_use = ++uses_;
}

// The adapters are served in the order of their first waiting sequences. All the sequences that
// wait with one adapter become users together, so that they share a batch.
std::vector<SequenceId> AdapterAllocator::Assign(std::vector<AdapterLoad>& loads) {
  std::vector<SequenceId> ready;
  if (!changed_) return ready;
  changed_ = false;
  std::map<QueueOrder, const Waiters*> line;
  for (const auto& [digest, waiters] : waiting_) line[*waiters.sequences.begin()] = &waiters;
  std::vector<bool> reserved(slots_.size());
  for (const auto& [order, waiters] : line) {
    const std::string digest = waiters->adapter->digest;
    std::optional<int> index = Find(digest);
    if (!index) index = SlotToReplace(reserved);
    if (!index || reserved[*index]) continue;
    Slot& slot = slots_[*index];
    if (slot.digest != digest) {
      if (!slot.unused()) {
        reserved[*index] = true;
        continue;
      }
      slot = {.digest = digest, .loading = true};
      loads.push_back({*index, waiters->adapter});
    }
    for (const auto& [priority, id] : waiters->sequences) {
      slot.users.insert(id);
      if (!slot.loading) ready.push_back(id);
    }
    waiting_.erase(digest);
  }
  return ready;
}

// Among unused slots, one whose adapter is wanted again comes last.
std::optional<int> AdapterAllocator::SlotToReplace(const std::vector<bool>& reserved) const {
  const auto order = [this](const Slot& slot) {
    return std::tuple(slot.users.size(), slot.loading,
                      slot.unused() && waiting_.contains(slot.digest), slot.last_use);
  };
  std::optional<int> best;
  for (int index = 0; index < slots_.size(); ++index) {
    if (!reserved[index] && (!best || order(slots_[index]) < order(slots_[*best]))) best = index;
  }
  return best;
}

std::vector<SequenceId> AdapterAllocator::EndLoad(int slot, bool loaded) {
  std::vector<SequenceId> users(slots_[slot].users.begin(), slots_[slot].users.end());
  slots_[slot].loading = false;
  if (!loaded) slots_[slot] = {};
  changed_ = true;
  return users;
}

std::optional<int> AdapterAllocator::Find(const std::string& digest) const {
  const auto it = std::ranges::find(slots_, digest, &Slot::digest);
  if (it == slots_.end()) return std::nullopt;
  return static_cast<int>(it - slots_.begin());
}

std::optional<int> AdapterAllocator::ReadySlotOf(const SequenceSpec& spec) const {
  const std::optional<int> slot = Find(spec.adapter->digest);
  if (!slot || slots_[*slot].loading || !slots_[*slot].users.contains(spec.id)) return std::nullopt;
  return slot;
}

bool AdapterAllocator::has_unused_slot() const {
  return std::ranges::any_of(slots_, &Slot::unused);
}

bool AdapterAllocator::loading() const { return std::ranges::any_of(slots_, &Slot::loading); }

}  // namespace shardwell

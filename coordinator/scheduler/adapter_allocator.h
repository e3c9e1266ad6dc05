// Decides which LoRA adapters a group's ranks hold. They have room for a fixed number, each in an
// *adapter slot*.
//
// A sequence with an adapter *waits* until it is made a *user* of a slot, which it then stays until
// it ends. An adapter that has no slot takes the least recently used one that has no users. If
// every slot has some, the slot with the fewest is *reserved* for it, and takes no users that come
// later in the queue. So that slot empties, and no adapter starves.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_ADAPTER_ALLOCATOR_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_ADAPTER_ALLOCATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// An adapter that every rank must put into a slot.
struct AdapterLoad {
  int slot = 0;
  std::shared_ptr<const PackedAdapter> adapter;
};

// A state machine with no clock. It is not thread-safe.
class AdapterAllocator {
 public:
  explicit AdapterAllocator(int slots) : slots_(slots) {}

  // These report that a sequence arrives and ends. They ignore one that has no adapter.
  void Open(const SequenceSpec& spec);
  void Close(const SequenceSpec& spec);

  // Makes users of as many waiting sequences as it can. It appends the loads that this needs to
  // `loads`, and returns the new users of the slots that are loaded already.
  std::vector<SequenceId> Assign(std::vector<AdapterLoad>& loads);
  // Ends a load, and returns the slot's users. Unless `loaded` is set, the slot is left empty, and
  // those sequences are forgotten.
  std::vector<SequenceId> EndLoad(int slot, bool loaded);

  // Returns the slot of a sequence that has an adapter, if it is a user and the slot is loaded.
  std::optional<int> ReadySlotOf(const SequenceSpec& spec) const;
  // Returns whether a slot has the adapter, or is loading it.
  bool Holds(const PackedAdapter& adapter) const { return Find(adapter.digest).has_value(); }
  // Returns whether another adapter could be loaded at once.
  bool has_unused_slot() const;
  bool loading() const;

 private:
  struct Slot {
    bool unused() const { return users.empty() && !loading; }

    std::string digest;  // It is empty if the slot is.
    bool loading = false;
    std::set<SequenceId> users;
    // The value of uses_ when it last lost a user.
    uint64_t last_use = 0;
  };

  // The sequences that wait with one adapter.
  struct Waiters {
    std::shared_ptr<const PackedAdapter> adapter;
    std::set<QueueOrder> sequences;
  };

  std::optional<int> Find(const std::string& digest) const;
  std::optional<int> SlotToReplace(const std::vector<bool>& reserved) const;

  std::vector<Slot> slots_;
  std::map<std::string, Waiters> waiting_;  // By the adapter's digest.
  uint64_t uses_ = 0;
  // Whether anything has happened since the last Assign.
  bool changed_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_ADAPTER_ALLOCATOR_H_

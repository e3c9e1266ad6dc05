// The queue and the threads that write blocks to the store.
#ifndef SHARDWELL_WORKER_TIERS_BLOCK_SAVER_H_
#define SHARDWELL_WORKER_TIERS_BLOCK_SAVER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/step.pb.h"
#include "worker/tiers/host_tier.h"

namespace shardwell {

// Writes blocks from host memory to the store in the background. Saving is best effort: when the
// queue is full, the block of the lowest priority is dropped. Reused blocks come first, and blocks
// that a sliding window has passed come last. Otherwise, blocks nearer the start of their sequences
// come first, or under `latest_first` those nearer the end. Thread-safe.
class BlockSaver {
 public:
  struct Options {
    size_t capacity = 0;  // The most blocks that may be queued or being written.
    int writers = 1;      // The number of threads.
    // Whether a hit needs only the last block that it can get, as it does of snapshots.
    bool latest_first = false;
    absl::Duration interval;  // The least time from one write to the next.
    // Writes a block. Returns false if the store did not take a shard that it was meant to have.
    std::function<bool(const rank::Block&, const HostBlock&)> write;
    // The least time between two refreshes or writes that hits cause for one block.
    absl::Duration recheck;
    // Marks a block as used in the store. Returns false if the store is known to lack it.
    std::function<bool(const rank::Block&)> refresh;
    // This is called for each block that is not saved. It must not call the saver.
    std::function<void(const rank::Block&)> dropped;
  };

  explicit BlockSaver(Options options);
  // Abandons what is queued.
  ~BlockSaver();

  // Returns whether the caller should copy the block out of the pool and Add it. If the queue is
  // full, either this block or a queued one is dropped. A reused block is wanted only if the store
  // is known to lack it. Otherwise it gains priority if it is still queued, or is refreshed in the
  // store, which tells the next hit whether it is missing.
  bool Wants(const rank::Block& block);
  // Queues a block for which Wants has just returned true, with no other block offered in between.
  // If `bytes` is null, the block is dropped.
  void Add(const rank::Block& block, HostBlockPtr bytes);
  // Records that the store has just been seen to have the block.
  void NoteStored(const rank::Block& block);
  // Queues a block that has just been restored in spite of a damaged shard, which writing it will
  // replace. This may be called at any time. It does nothing if the queue is nearly full.
  void Repair(const rank::Block& block, HostBlockPtr bytes);

  // Waits until the queue is empty, and returns false if it is not at `deadline`. The limit on the
  // rate is lifted from this call until a Flush returns true.
  bool Flush(absl::Time deadline);

 private:
  // Blocks of a lower value are written first.
  enum class Priority : uint8_t { kReused, kNew, kBehindWindow };
  // A block's place in the queue: its priority, the position of its first token (negated under
  // `latest_first`), and its key.
  using Order = std::tuple<Priority, int, std::string>;

  struct Queued {
    rank::Block block;
    HostBlockPtr bytes;
  };

  // What the saver remembers of a block that it has seen.
  struct History {
    bool missing = false;                        // Whether the store is known to lack the block.
    absl::Time next_try = absl::InfinitePast();  // Hits before this time are ignored.
  };

  Order OrderOf(const rank::Block& block, Priority priority) const;
  Order OrderOf(const rank::Block& block) const;
  History& HistoryOf(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Handles a hit on a block that was offered before. Returns whether to write it again.
  bool WantsReused(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Refreshes the first block of to_refresh_. It releases the lock meanwhile.
  void RefreshNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Records that the block is not saved, and reports that.
  void Drop(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The loop of each writing thread.
  void WriterLoop();

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::map<Order, Queued> queue_ ABSL_GUARDED_BY(mutex_);
  size_t writing_ ABSL_GUARDED_BY(mutex_) = 0;  // The number of writes under way.
  absl::flat_hash_map<std::string, History> history_ ABSL_GUARDED_BY(mutex_);
  std::deque<rank::Block> to_refresh_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_write_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool flushing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_SAVER_H_

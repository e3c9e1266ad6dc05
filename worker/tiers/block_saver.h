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

// Writes blocks from host memory behind the steps, as far as it can: reused blocks first, then the
// heads of chains. When the queue is full, the least wanted block is dropped. Thread-safe.
class BlockSaver {
 public:
  struct Options {
    size_t capacity = 0;  // Blocks that are queued or being written.
    int writers = 1;
    absl::Duration interval;  // The least time from one write to the next.
    // Returns whether the store now has the block, or is meant not to.
    std::function<bool(const rank::Block&, const HostBlock&)> write;
    absl::Duration recheck;  // The least time between two calls that hits cause for one block.
    // Marks a block as used. Returns false if the store is known to lack it.
    std::function<bool(const rank::Block&)> refresh;
    // Called for each block that is not saved. Must not call back.
    std::function<void(const rank::Block&)> dropped;
  };

  explicit BlockSaver(Options options);
  // Abandons what is queued.
  ~BlockSaver();

  // Whether Add would queue the block. If it would not, the block is dropped. A reused block is
  // taken only if the store is known to lack it. If it is still queued, it moves to the front, and
  // otherwise it is refreshed, so that the next hit knows.
  bool Wants(const rank::Block& block);
  // Follows Wants, with no other block between them. Null `bytes` drop the block.
  void Add(const rank::Block& block, HostBlockPtr bytes);
  // The store has just been seen to have the block.
  void NoteStored(const rank::Block& block);

  // Lifts the limit on the rate, until it has once returned true. Returns false if blocks are still
  // queued at `deadline`.
  bool Flush(absl::Time deadline);

 private:
  using Order = std::tuple<int, int, std::string>;
  struct Queued {
    rank::Block block;
    HostBlockPtr bytes;
  };

  struct Known {
    bool missing = false;
    absl::Time next_try = absl::InfinitePast();  // Hits until then are ignored.
  };

  static Order OrderOf(const rank::Block& block);
  Known& KnownOf(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool WantsAgain(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefreshNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(const rank::Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WriteQueued();

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::map<Order, Queued> queue_ ABSL_GUARDED_BY(mutex_);
  size_t writing_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<std::string, Known> known_ ABSL_GUARDED_BY(mutex_);
  std::deque<rank::Block> to_refresh_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_write_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool flushing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_SAVER_H_

#ifndef SHARDWELL_WORKER_TIERS_BLOCK_RESTORER_H_
#define SHARDWELL_WORKER_TIERS_BLOCK_RESTORER_H_

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/step.pb.h"
#include "worker/tiers/host_tier.h"

namespace shardwell {

// Loads blocks into the pool beside the steps, several at once. Every restore is answered in
// bounded time, even if the store hangs, and none of its pages is written after the answer.
// Thread-safe.
class BlockRestorer {
 public:
  struct Answer {
    rank::Restored restored;
    int missed = 0;
    absl::Status cause;  // Of the first miss; DEADLINE_EXCEEDED if it was late.
    absl::Duration taken;
  };

  struct Options {
    // That may be in the store at once. One more thread serves the host tier, whatever the store
    // does.
    int readers = 1;
    // A restore gets this long, and each block loaded earns it the time that the block would have
    // taken to compute. So it goes on only while it beats computing.
    absl::Duration wait;
    // Looks in the host tier. Must not block, or call back.
    std::function<HostTier::Found(const rank::Block&)> find;
    // Reads and verifies a block of the store.
    std::function<absl::StatusOr<HostBlockPtr>(const rank::Block&)> read;
    // Brings a block of the store to the host tier, unless it is there.
    std::function<absl::Status(const rank::Block&)> prefetch;
    // Writes to the block's pages.
    std::function<absl::Status(const rank::Block&, const HostBlock&)> import;
    // Must not block, or call back.
    std::function<void(const Answer&)> answer;
  };

  explicit BlockRestorer(Options options);
  ~BlockRestorer();

  void Start(rank::Restore restore, absl::Duration compute_time_per_block);
  // Runs while no restore needs the readers, and gives way to a restore of the same blocks.
  void Prefetch(rank::Restore blocks);

  // Drops every restore, unanswered. No page is written once it has returned.
  void DropAll();

 private:
  struct Loaded {
    bool exact;
    bool from_host;
  };

  struct Job {
    rank::Restore restore;
    bool prefetch = false;
    absl::Duration credit;
    absl::Time started;
    absl::Time deadline;
    std::vector<std::optional<Loaded>> blocks;
    int next = 0;    // To be taken.
    int loaded = 0;  // All before this are.
    int end = 0;     // The first that is known to miss, or the count.
    absl::Status cause;
    int importing = 0;
    bool ended = false;  // It is answered as soon as no import is under way.
  };

  struct Task {
    std::shared_ptr<Job> job;
    int index;
    HostTier::Found found;
  };

  std::optional<Task> TakeTask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Run(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Record(const Task& task, const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(const std::shared_ptr<Job>& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve();
  void WatchDeadlines();

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar has_task_;
  absl::CondVar has_deadline_;
  // Each is oldest first, and has those that are yet to be answered or done.
  std::list<std::shared_ptr<Job>> restores_ ABSL_GUARDED_BY(mutex_);
  std::list<std::shared_ptr<Job>> prefetches_ ABSL_GUARDED_BY(mutex_);
  int reading_ ABSL_GUARDED_BY(mutex_) = 0;
  int importing_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_RESTORER_H_

// The threads that restore blocks from the host tier, from other ranks and from the store.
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

// Loads blocks into the pool while steps run, several blocks at once. Every restore is answered in
// bounded time, even if the store hangs, and none of its pages is written after the answer.
// Thread-safe.
class BlockRestorer {
 public:
  // The outcome of one restore.
  struct Answer {
    rank::Restored restored;
    int missed = 0;      // The number of blocks that were asked for and not loaded.
    absl::Status cause;  // Why the first of them missed. It is DEADLINE_EXCEEDED if time ran out.
    absl::Duration elapsed;
    // Whether the restore took the last of its candidates. It then asked for one block.
    bool takes_last = false;
  };

  struct Options {
    // The number of reads of the store that may be under way at once. There is one more thread than
    // this, so that the host tier is served even if every read hangs.
    int readers = 1;
    // How many of those may be for restores under `takes_last`, whose blocks are far larger.
    int candidate_readers = 1;
    // A restore starts with this much time. Each block that it loads adds the time that the block
    // would have taken to compute, so it continues only while it is faster than computing.
    absl::Duration wait;
    // Looks a block up in the host tier. It must not block, or call the restorer.
    std::function<HostTier::Found(const rank::Block&)> find;
    // Reads and verifies one of a restore's blocks, from another rank or the store.
    std::function<absl::StatusOr<HostBlockPtr>(const rank::Restore&, const rank::Block&)> read;
    // Brings such a block to the host tier, unless it is there.
    std::function<absl::Status(const rank::Restore&, const rank::Block&)> prefetch;
    // Copies a block's bytes into its pages in the pool.
    std::function<absl::Status(const rank::Block&, const HostBlock&)> import;
    // Receives the outcome of each restore. It must not block, or call the restorer.
    std::function<void(const Answer&)> answer;
  };

  explicit BlockRestorer(Options options);
  ~BlockRestorer();

  // Starts a restore, and returns at once. It loads the blocks up to the first that misses.
  void Start(rank::Restore restore, absl::Duration compute_time_per_block);
  // Queues blocks to be brought to the host tier. Prefetches use only readers that no restore
  // needs, and a restore that ends with the same block cancels one. They are not answered.
  void Prefetch(rank::Restore blocks);

  // Drops every restore and prefetch, without an answer. No page is written once it has returned.
  void DropAll();

 private:
  // What is known of a block that has been loaded.
  struct LoadedBlock {
    bool exact;
    // Whether the host tier had it. The first use of a prefetched block counts as a read of
    // wherever it came from.
    bool from_host;
    bool from_peer;
  };

  // One restore or prefetch.
  struct Job {
    rank::Restore restore;
    bool prefetch = false;
    absl::Duration time_per_block;  // The time that each loaded block adds to the deadline.
    absl::Time started;
    absl::Time deadline;
    std::vector<std::optional<LoadedBlock>> blocks;  // Each is set once that block is loaded.
    int next = 0;        // The index of the next block to give to a thread.
    int loaded = 0;      // All blocks before this index are loaded.
    int end = 0;         // The index of the first block known to miss, or the number of blocks.
    absl::Status cause;  // Why the block at `end` missed.
    // Under `takes_last`, the candidates are tried one at a time, from `end` backwards. This says
    // whether one is being tried.
    bool trying = false;
    int importing = 0;   // The number of its blocks that are being copied into the pool.
    bool ended = false;  // An ended restore is answered as soon as `importing` is 0.
  };

  // The loading of one block of a job.
  struct Task {
    std::shared_ptr<Job> job;
    int index;
    HostTier::Found found;
  };

  // Returns the index of the job's next block, if that may be given to a thread now.
  static std::optional<int> NextIndex(const Job& job);
  // Returns the task of that block, and notes that the block is taken.
  static Task Claim(const std::shared_ptr<Job>& job, int index, HostTier::Found found);
  // Chooses the next block to load, if one may start. Older restores come first, and prefetches
  // last.
  std::optional<Task> TakeTask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Copies the task's block into the pool, from the host tier or else the store. A prefetch only
  // brings it to the host tier. Returns CANCELLED if the restore no longer wants the block. It
  // releases the lock while it reads or imports.
  absl::Status Run(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Records a task's outcome, extends the deadlines, and ends the job if it is complete.
  void Record(const Task& task, const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Is like Record for a job that takes its last candidate.
  void RecordCandidate(const Task& task, const absl::Status& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Stops a job from loading more, and answers a restore unless an import is under way. In that
  // case, Record calls this again after the import.
  void End(const std::shared_ptr<Job>& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The loop of each loading thread.
  void LoaderLoop();
  // The loop of the thread that ends restores whose time has run out.
  void WatchDeadlines();

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar has_task_;
  absl::CondVar has_deadline_;
  // The restores that are yet to be answered, and the unfinished prefetches, each oldest first.
  std::list<std::shared_ptr<Job>> restores_ ABSL_GUARDED_BY(mutex_);
  std::list<std::shared_ptr<Job>> prefetches_ ABSL_GUARDED_BY(mutex_);
  // The numbers of reads and of imports that are under way, over all jobs.
  int reading_ ABSL_GUARDED_BY(mutex_) = 0;
  int importing_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_RESTORER_H_

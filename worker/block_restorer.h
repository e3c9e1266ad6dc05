#ifndef SHARDWELL_WORKER_BLOCK_RESTORER_H_
#define SHARDWELL_WORKER_BLOCK_RESTORER_H_

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/step.pb.h"

namespace shardwell {

// Loads blocks into the pool beside the steps. Every restore is answered in bounded time, even if
// the store hangs, and none of its pages is written after the answer. Thread-safe.
class BlockRestorer {
 public:
  // Two, so that one slow file does not hold up every request.
  static constexpr int kReaders = 2;

  struct Options {
    size_t block_bytes = 0;
    std::byte* buffers = nullptr;  // A block for each reader.
    // A restore gets this long, and each block loaded earns it the time that the block would have
    // taken to compute. So it goes on only while it beats computing.
    absl::Duration wait;
    // Reads and verifies one block. Called on several threads.
    std::function<bool(const rank::Block&, std::span<std::byte> payload)> read;
    // Writes what was read to the block's pages.
    std::function<absl::Status(const rank::Block&, const std::byte* payload)> import;
    // Must not block, or call back.
    std::function<void(const rank::Restore&, int blocks)> answer;
  };

  explicit BlockRestorer(Options options);
  ~BlockRestorer();

  void Start(rank::Restore restore, absl::Duration compute_time_per_block);

  // Drops every restore, unanswered.
  void DropAll();

 private:
  struct Job {
    rank::Restore restore;
    absl::Duration credit;
    absl::Time deadline;
    int loaded = 0;
    bool taken = false;
    bool ended = false;
  };

  void ReadJobs(std::span<std::byte> payload);
  void WatchDeadlines();
  void End(Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::list<std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);  // Not ended, oldest first.
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_BLOCK_RESTORER_H_

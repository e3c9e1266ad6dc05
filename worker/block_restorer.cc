#include "worker/block_restorer.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell {

BlockRestorer::BlockRestorer(Options options) : options_(std::move(options)) {
  for (size_t i = 0; i < kReaders; ++i) {
    const std::span payload(options_.buffers + i * options_.block_bytes, options_.block_bytes);
    threads_.emplace_back([this, payload] { ReadJobs(payload); });
  }
  threads_.emplace_back([this] { WatchDeadlines(); });
}

BlockRestorer::~BlockRestorer() {
  DropAll();
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  changed_.SignalAll();
}

void BlockRestorer::Start(rank::Restore restore, absl::Duration compute_time_per_block) {
  const absl::MutexLock lock(mutex_);
  jobs_.push_back(std::make_shared<Job>(std::move(restore), compute_time_per_block,
                                        absl::Now() + options_.wait));
  changed_.SignalAll();
}

void BlockRestorer::DropAll() {
  const absl::MutexLock lock(mutex_);
  for (const auto& job : jobs_) job->ended = true;
  jobs_.clear();
}

void BlockRestorer::End(Job& job) {
  job.ended = true;
  options_.answer(job.restore, job.loaded);
  jobs_.erase(std::ranges::find(jobs_, &job, &std::shared_ptr<Job>::get));
}

void BlockRestorer::ReadJobs(std::span<std::byte> payload) {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    const auto next = std::ranges::find_if(jobs_, [](const auto& job) { return !job->taken; });
    if (next == jobs_.end()) {
      changed_.Wait(&mutex_);
      continue;
    }
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): its deadline may unlist it.
    const std::shared_ptr<Job> job = *next;
    job->taken = true;
    for (const rank::Block& block : job->restore.blocks()) {
      mutex_.unlock();
      const bool verified = options_.read(block, payload);
      mutex_.lock();
      if (!verified || job->ended) break;
      // Under the lock, so that the answer cannot overtake it.
      if (!options_.import(block, payload.data()).ok()) break;
      ++job->loaded;
      // Those in the queue would have waited for this block's computation too.
      for (const auto& other : jobs_) {
        if (other == job || !other->taken) other->deadline += job->credit;
      }
    }
    if (!job->ended) End(*job);
  }
}

void BlockRestorer::WatchDeadlines() {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    const auto first =
        std::ranges::min_element(jobs_, {}, [](const auto& job) { return job->deadline; });
    if (first != jobs_.end() && (*first)->deadline <= absl::Now()) {
      End(**first);
    } else {
      changed_.WaitWithDeadline(&mutex_,
                                first != jobs_.end() ? (*first)->deadline : absl::InfiniteFuture());
    }
  }
}

}  // namespace shardwell

#include "worker/block_restorer.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell {

BlockRestorer::BlockRestorer(KvPool& pool, Options options)
    : pool_(pool), options_(std::move(options)) {
  // Two readers, so that one slow file does not hold up every request.
  threads_.emplace_back([this] { ReadJobs(); });
  threads_.emplace_back([this] { ReadJobs(); });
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

void BlockRestorer::ReadJobs() {
  const auto payload = std::make_unique_for_overwrite<std::byte[]>(options_.block_bytes);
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
      const bool verified = options_.read(block, {payload.get(), options_.block_bytes});
      mutex_.lock();
      if (!verified || job->ended) break;
      // Under the lock, so that the answer cannot overtake it.
      pool_.Import(block.pages(), kPagesPerBlock - block.pages_size(), payload.get());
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

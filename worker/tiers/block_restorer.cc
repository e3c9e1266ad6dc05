#include "worker/tiers/block_restorer.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/rank_timing.h"
#include "base/status.h"
#include "model/retention.h"

namespace shardwell {
namespace {

// When this many prefetches are queued, a new one replaces the oldest.
constexpr size_t kMaxPrefetches = 64;

const std::string& LastKey(const rank::Restore& restore) {
  return restore.blocks().rbegin()->key();
}

}  // namespace

BlockRestorer::BlockRestorer(Options options) : options_(std::move(options)) {
  for (int i = 0; i <= options_.readers; ++i) threads_.emplace_back([this] { LoaderLoop(); });
  threads_.emplace_back([this] { WatchDeadlines(); });
}

BlockRestorer::~BlockRestorer() {
  DropAll();
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  has_task_.SignalAll();
  has_deadline_.Signal();
}

void BlockRestorer::Start(rank::Restore restore, absl::Duration compute_time_per_block) {
  const auto job =
      std::make_shared<Job>(std::move(restore), /*prefetch=*/false, compute_time_per_block);
  job->started = absl::Now();
  job->deadline = job->started + options_.wait;
  job->end = job->restore.blocks_size();
  job->blocks.resize(job->end);
  const absl::MutexLock lock(mutex_);
  restores_.push_back(job);
  if (job->end == 0) return End(job);
  if (job->restore.takes_last()) {
    // A snapshot saves computing every block up to its own. Since none may be found, the search
    // gets only half of the time that the last candidate would save.
    const auto& blocks = job->restore.blocks();
    const int saved_blocks = BlocksSpanned(blocks[0].start(), blocks.rbegin()->start());
    job->deadline += compute_time_per_block * std::max(saved_blocks, 0) / 2;
  } else {
    // Blocks that other ranks are known to have get half of their time in advance, since those
    // ranks may be busy. A window that they have saves computing all the blocks before it too.
    const auto has_source = [](const rank::Block& block) { return !block.sources().empty(); };
    const rank::Block& first = job->restore.blocks(0);
    int64_t saved_blocks = std::ranges::count_if(job->restore.blocks(), has_source);
    if (first.pool() != kPrefixPool && has_source(first))
      saved_blocks += first.start() / kBlockTokens;
    job->deadline += compute_time_per_block * saved_blocks / 2;
  }
  prefetches_.remove_if(
      [&](const auto& other) { return LastKey(other->restore) == LastKey(job->restore); });
  has_task_.Signal();
  has_deadline_.Signal();
}

void BlockRestorer::Prefetch(rank::Restore blocks) {
  if (blocks.blocks().empty()) return;
  const auto job = std::make_shared<Job>(std::move(blocks), /*prefetch=*/true);
  job->end = job->restore.blocks_size();
  job->blocks.resize(job->end);
  const absl::MutexLock lock(mutex_);
  if (prefetches_.size() == kMaxPrefetches) prefetches_.pop_front();
  prefetches_.push_back(job);
  has_task_.Signal();
}

void BlockRestorer::DropAll() {
  const auto no_imports = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return importing_ == 0; };
  const absl::MutexLock lock(mutex_);
  for (const auto& job : restores_) job->ended = true;
  restores_.clear();
  prefetches_.clear();
  mutex_.Await(absl::Condition(&no_imports));
}

std::optional<int> BlockRestorer::NextIndex(const Job& job) {
  if (job.ended || job.trying) return std::nullopt;
  if (job.restore.takes_last()) return job.end - 1;
  // Most prompts are not in the store, so a job starts with two blocks, and reads further ahead
  // only as it finds them.
  if (job.next < std::min(job.end, 3 * job.loaded + 2)) return job.next;
  return std::nullopt;
}

BlockRestorer::Task BlockRestorer::Claim(const std::shared_ptr<Job>& job, int index,
                                         HostTier::Found found) {
  job->next = index + 1;
  job->trying = job->restore.takes_last();
  return {job, index, std::move(found)};
}

std::optional<BlockRestorer::Task> BlockRestorer::TakeTask() {
  const auto trying = std::ranges::count_if(restores_, &Job::trying);
  for (const auto& job : restores_) {
    const std::optional<int> index = NextIndex(*job);
    if (!index) continue;
    HostTier::Found found = options_.find(job->restore.blocks(*index));
    const bool has_reader = reading_ < options_.readers &&
                            (!job->restore.takes_last() || trying < options_.candidate_readers);
    if (found.block != nullptr || has_reader) {
      return Claim(job, *index, std::move(found));
    }
  }
  // Only the oldest prefetch runs, so that prefetches which share a prefix read it once. It takes
  // at most half of the readers.
  if (prefetches_.empty() || reading_ >= std::max(options_.readers / 2, 1)) return std::nullopt;
  const std::optional<int> index = NextIndex(*prefetches_.front());
  if (!index) return std::nullopt;
  return Claim(prefetches_.front(), *index, {});
}

absl::Status BlockRestorer::Run(Task& task) {
  // Makes `call` without the lock, and counts it in `count` meanwhile. Another thread is woken to
  // take the next task.
  const auto unlocked = [this](int& count, const auto& call) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ++count;
    has_task_.Signal();
    mutex_.unlock();
    auto result = call();
    mutex_.lock();
    --count;
    return result;
  };
  Job& job = *task.job;
  const rank::Block& block = job.restore.blocks(task.index);
  if (job.prefetch)
    return unlocked(reading_, [&] { return options_.prefetch(job.restore, block); });
  HostBlockPtr bytes = std::move(task.found.block);
  const bool from_host = bytes != nullptr && !task.found.prefetched;
  if (bytes == nullptr) {
    ASSIGN_OR_RETURN(bytes, unlocked(reading_, [&] { return options_.read(job.restore, block); }));
  }
  if (job.ended || task.index >= job.end) return absl::CancelledError();
  ++job.importing;
  absl::Status status = unlocked(importing_, [&] { return options_.import(block, *bytes); });
  --job.importing;
  if (status.ok())
    job.blocks[task.index] = {bytes->exact, from_host, !from_host && bytes->from_peer};
  return status;
}

void BlockRestorer::Record(const Task& task, const absl::Status& status) {
  Job& job = *task.job;
  if (job.restore.takes_last()) return RecordCandidate(task, status);
  if (!status.ok() && task.index < job.end && !job.ended) {
    job.end = task.index;
    job.cause = status;
  }
  if (job.prefetch && status.ok()) job.blocks[task.index].emplace();
  for (; job.loaded < job.end && job.blocks[job.loaded]; ++job.loaded) {
    // The block extends its own restore's deadline. A block from the store also extends those of
    // later restores, which wait for its reader as they would have waited for its computation. A
    // block from the host tier takes no reader, and so earns the others nothing.
    const auto own = std::ranges::find(restores_, task.job);
    const bool from_host = job.blocks[job.loaded].value_or(LoadedBlock()).from_host;
    for (auto it = own; it != restores_.end() && (it == own || !from_host); ++it) {
      (*it)->deadline += job.time_per_block;
    }
  }
  if (job.ended || job.loaded == job.end) End(task.job);
}

void BlockRestorer::RecordCandidate(const Task& task, const absl::Status& status) {
  Job& job = *task.job;
  job.trying = false;
  if (status.ok()) {
    // The answer counts the earlier candidates as if they were like this one.
    job.loaded = job.end;
    std::fill_n(job.blocks.begin(), task.index, job.blocks[task.index]);
  } else if (!job.ended) {
    job.end = task.index;
    if (job.cause.ok() || absl::IsNotFound(job.cause)) job.cause = status;
  }
  if (job.ended || job.loaded == job.end) End(task.job);
}

void BlockRestorer::End(const std::shared_ptr<Job>& job) {
  job->ended = true;
  job->deadline = absl::InfiniteFuture();
  prefetches_.remove(job);
  if (job->importing > 0) return;
  // A prefetch, or a restore that has been answered or dropped, is not in the list.
  if (restores_.remove(job) == 0) return;
  Answer answer{.missed = job->restore.blocks_size() - job->loaded,
                .cause = job->loaded == job->end ? job->cause : absl::DeadlineExceededError(""),
                .elapsed = absl::Now() - job->started,
                .takes_last = job->restore.takes_last()};
  if (answer.takes_last) answer.missed = job->loaded == 0 ? 1 : 0;
  rank::Restored& restored = answer.restored;
  restored.set_epoch(job->restore.epoch());
  restored.set_id(job->restore.id());
  restored.set_blocks(job->loaded);
  for (int i = 0; i < job->loaded; ++i) {
    const LoadedBlock loaded = job->blocks[i].value_or(LoadedBlock());
    if (loaded.exact && restored.exact_blocks() == i) restored.set_exact_blocks(i + 1);
    if (loaded.from_host) restored.set_host_blocks(restored.host_blocks() + 1);
    if (loaded.from_host || loaded.from_peer) {
      restored.set_host_or_peer_blocks(restored.host_or_peer_blocks() + 1);
    }
  }
  options_.answer(answer);
}

void BlockRestorer::LoaderLoop() {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    if (std::optional<Task> task = TakeTask()) {
      Record(*task, Run(*task));
    } else {
      has_task_.Wait(&mutex_);
    }
  }
}

void BlockRestorer::WatchDeadlines() {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    const auto first =
        std::ranges::min_element(restores_, {}, [](const auto& job) { return job->deadline; });
    if (first == restores_.end()) {
      has_deadline_.Wait(&mutex_);
    } else if ((*first)->deadline > absl::Now()) {
      has_deadline_.WaitWithDeadline(&mutex_, (*first)->deadline);
    } else {
      // End removes the job from the list, so it needs a copy of the pointer.
      End(std::shared_ptr(*first));
    }
  }
}

}  // namespace shardwell

// Decides when each grammar is compiled.
//
// Nothing tells a grammar's cost in advance, so each is first tried on the quick threads. One that
// takes much time or memory stops, and starts again on the slow threads. It does not go on where it
// is, because malloc keeps for each thread the most memory that the thread has needed.
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "text/grammar/compiled_grammar.h"
#include "text/grammar/grammar.h"
#include "text/grammar/grammar_cache.h"

namespace shardwell {
namespace {

// What a compilation may take on the quick threads.
constexpr absl::Duration kQuickTime = absl::Milliseconds(300);
constexpr int64_t kQuickBytes = 64 << 20;
constexpr int kQuickThreads = 2;
constexpr int kSlowThreads = 2;
// A compilation that has taken this much CPU time fails if another waits for its thread.
constexpr absl::Duration kSlowTime = absl::Seconds(30);
// The number of requests that may wait for their grammars to be compiled.
constexpr int kMaxWaitingRequests = 2048;
// The most that is cached. A quarter is for the masks of rules, and the rest for whole grammars.
constexpr size_t kMaxCacheBytes = 256 << 20;

// The compilation of one grammar, for all the requests that wait for it.
struct Job {
  const Digest key;
  const GrammarSource source;
  // This holds the source, and the working memory while the job runs.
  MemoryReservation memory;
  const size_t source_bytes = source.Bytes();
  // The waiting requests, by their ids. The mutex of Jobs guards them.
  std::map<uint64_t, GrammarCompiler::Done> waiters;
  // Whether every request has cancelled. A new request for the grammar then gets a new job.
  std::atomic<bool> abandoned = false;
  // Whether the job has been moved to the slow threads. It is changed under the mutex of Jobs.
  bool slow = false;
};

}  // namespace

// All the state of a GrammarCompiler. The functions that cancel hold weak pointers to it.
class GrammarCompiler::Jobs {
 public:
  Jobs(std::function<Vocabulary()> vocabulary, MemoryBudget& budget)
      : vocabulary_(std::move(vocabulary)), budget_(budget) {}

  // Takes `done` and returns null if the request, whose id is `id`, must wait. Otherwise returns
  // the cached grammar, or the reason to refuse the request.
  absl::StatusOr<GrammarCache::Grammar> Add(const Digest& key, uint64_t id, GrammarSource source,
                                            Done& done) {
    const absl::MutexLock lock(mutex_);
    if (GrammarCache::Grammar cached = cache_->Find(key)) return cached;
    if (num_waiters_ >= kMaxWaitingRequests) {
      return absl::ResourceExhaustedError(
          "too many requests are waiting for a grammar to be compiled; try again later");
    }
    if (!jobs_.contains(key)) {
      const std::shared_ptr<Job> job(new Job{key, std::move(source), MemoryReservation(budget_)});
      RETURN_IF_ERROR(job->memory.TryResize(job->source_bytes));
      jobs_[key] = job;
      Post(quick_threads_, job);
    }
    jobs_[key]->waiters.emplace(id, std::move(done));
    ++num_waiters_;
    return nullptr;
  }

  void Cancel(const Digest& key, uint64_t id) {
    // This is declared first, so that it is destroyed after the lock.
    decltype(Job::waiters)::node_type waiter;
    const absl::MutexLock lock(mutex_);
    const auto found = jobs_.find(key);
    if (found == jobs_.end()) return;
    Job& job = *found->second;
    waiter = job.waiters.extract(id);
    if (!waiter.empty()) --num_waiters_;
    if (!job.waiters.empty()) return;
    job.abandoned = true;
    jobs_.erase(found);
  }

  // Cancels every request, waits until the threads are idle, and gives back the caches' memory.
  void Stop() {
    std::vector<decltype(Job::waiters)> waiters;
    {
      const absl::MutexLock lock(mutex_);
      for (const auto& [key, job] : jobs_) {
        job->abandoned = true;
        waiters.push_back(std::move(job->waiters));
      }
      jobs_.clear();
    }
    quick_threads_.Drain();
    slow_threads_.Drain();
    compiler_.reset();
    const absl::MutexLock lock(mutex_);
    cache_.reset();
  }

  uint64_t NewId() { return next_id_++; }

  // Calls `done` with a constraint at the start of `grammar`, or with its error.
  void Deliver(const absl::StatusOr<GrammarCache::Grammar>& grammar, const Done& done) const {
    if (!grammar.ok()) return done(grammar.status());
    done(StartConstraint(*grammar, budget_));
  }

 private:
  // Queues `job`. If it is abandoned before its turn, it is freed at once.
  void Post(TaskQueue& threads, const std::shared_ptr<Job>& job) {
    threads.Post([this, weak = std::weak_ptr(job)] {
      if (const auto alive = weak.lock()) Run(alive);
    });
  }

  // Compiles the job's grammar and delivers the result, or else moves the job to the slow threads.
  void Run(const std::shared_ptr<Job>& job) {
    std::call_once(compiler_created_,
                   [this] { compiler_.emplace(vocabulary_(), rule_cache_bytes_, budget_); });
    const absl::StatusOr<GrammarCache::Grammar> grammar =
        compiler_->Compile(job->source, [&](const WorkUsage& usage) { return Check(*job, usage); });
    job->memory.Resize(job->source_bytes);
    std::vector<GrammarCache::Grammar> evicted;
    decltype(Job::waiters) waiters;
    {
      const absl::MutexLock lock(mutex_);
      if (absl::IsAborted(grammar.status()) && !job->abandoned) {
        job->slow = true;
        return Post(slow_threads_, job);
      }
      if (grammar.ok()) evicted = cache_->Insert(job->key, *grammar);
      if (!job->abandoned) {
        waiters = std::move(job->waiters);
        num_waiters_ -= static_cast<int>(waiters.size());
        jobs_.erase(job->key);
      }
    }
    job->memory.Resize(0);
    evicted.clear();
    for (const auto& [id, done] : waiters) Deliver(grammar, done);
    // This gives the system back the pages of the working memory.
    if (job->slow) malloc_trim(0);
  }

  // Returns whether a running job may go on, and reserves its working memory. The error is ABORTED
  // if it must move to the slow threads.
  absl::Status Check(Job& job, const WorkUsage& usage) {
    if (job.abandoned) return absl::CancelledError();
    if (!job.slow && (usage.cpu_time > kQuickTime || usage.bytes > kQuickBytes))
      return absl::AbortedError("");
    if (usage.cpu_time > kSlowTime && IsAnotherWaiting()) {
      return absl::ResourceExhaustedError(
          "it takes too long to compile while others wait; simplify it, or try again later");
    }
    return job.memory.TryResize(job.source_bytes + std::max<int64_t>(usage.bytes, 0));
  }

  // Returns whether a job waits for a slow thread.
  bool IsAnotherWaiting() {
    const absl::MutexLock lock(mutex_);
    return std::ranges::count_if(jobs_, [](const auto& one) { return one.second->slow; }) >
           kSlowThreads;
  }

  const std::function<Vocabulary()> vocabulary_;
  MemoryBudget& budget_;
  const int64_t rule_cache_bytes_ =
      static_cast<int64_t>(std::min(kMaxCacheBytes, budget_.cache_limit()) / 4);
  std::once_flag compiler_created_;
  std::optional<XgrammarCompiler> compiler_;
  std::atomic<uint64_t> next_id_ = 0;

  absl::Mutex mutex_;
  std::optional<GrammarCache> cache_ ABSL_GUARDED_BY(mutex_){3 * rule_cache_bytes_};
  // The jobs that some request waits for.
  absl::flat_hash_map<Digest, std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
  int num_waiters_ ABSL_GUARDED_BY(mutex_) = 0;
  TaskQueue slow_threads_{kSlowThreads, TaskQueue::Priority::kBackground};
  TaskQueue quick_threads_{kQuickThreads, TaskQueue::Priority::kBackground};
};

GrammarCompiler::GrammarCompiler(std::function<Vocabulary()> vocabulary, MemoryBudget& budget)
    : jobs_(std::make_shared<Jobs>(std::move(vocabulary), budget)) {}

GrammarCompiler::~GrammarCompiler() { jobs_->Stop(); }

std::function<void()> GrammarCompiler::Compile(GrammarSource source, Done done) {
  const Digest key = source.Key();
  const uint64_t id = jobs_->NewId();
  const absl::StatusOr<GrammarCache::Grammar> ready = jobs_->Add(key, id, std::move(source), done);
  if (!ready.ok() || *ready != nullptr) jobs_->Deliver(ready, done);
  return [weak = std::weak_ptr(jobs_), key, id] {
    if (const auto jobs = weak.lock()) jobs->Cancel(key, id);
  };
}

}  // namespace shardwell

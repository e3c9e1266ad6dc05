#include "coordinator/cluster/engine.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "coordinator/cluster/describe.h"

namespace shardwell {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(100);

}  // namespace

Engine::Engine(ClusterOptions options, Cluster::Events events)
    : cluster_(WithMaskThreads(std::move(options)), clock_, TrackingReadiness(std::move(events))),
      mask_threads_([this](absl::FunctionRef<void()> callback) {
        const absl::MutexLock lock(mutex_);
        ClusterAtPresentTime();
        callback();
      }),
      ticker_([this] {
        while (!closing_.WaitForNotificationWithTimeout(kTickPeriod)) {
          const absl::MutexLock lock(mutex_);
          ClusterAtPresentTime().Tick();
        }
      }) {}

// Returns `options` with the making of masks sent to the engine's threads.
ClusterOptions Engine::WithMaskThreads(ClusterOptions options) {
  options.make_masks = [this](std::vector<MaskJob> jobs) { mask_threads_.Post(std::move(jobs)); };
  return options;
}

// Returns `events` with a `ready` that also updates ready_.
Cluster::Events Engine::TrackingReadiness(Cluster::Events events) {
  events.ready = [this, notify = std::move(events.ready)](bool ready) {
    ready_ = ready;
    notify(ready);
  };
  return events;
}

// Time in which this process did not run, or by which the system's clock jumped, does not count:
// a coordinator that wakes from a freeze must not conclude that its workers have fallen silent.
Cluster& Engine::ClusterAtPresentTime() {
  const absl::Time now = absl::Now();
  clock_.now += std::clamp(now - last_call_, absl::ZeroDuration(), 2 * kTickPeriod);
  last_call_ = now;
  return cluster_;
}

void Engine::Submit(std::vector<SequenceSpec> sequences, Listener listener, PhaseListener phases) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Submit(std::move(sequences), std::move(listener), std::move(phases));
}

void Engine::Cancel(SequenceId id) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Cancel(id);
}

void Engine::Drain() {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Drain();
}

absl::Status Engine::Resize(std::optional<int> tensor_parallel_size,
                            std::optional<int> data_parallel_size) {
  const absl::MutexLock lock(mutex_);
  return ClusterAtPresentTime().Resize(tensor_parallel_size, data_parallel_size);
}

void Engine::UpdateWeights(NewWeights weights, Done done) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().UpdateWeights(std::move(weights), std::move(done));
}

void Engine::Sleep(Done done) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Sleep(std::move(done));
}

void Engine::WakeUp(Done done) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().WakeUp(std::move(done));
}

absl::Status Engine::ResetPrefixCache() {
  const absl::MutexLock lock(mutex_);
  return ClusterAtPresentTime().ResetPrefixCache();
}

WorkerId Engine::Attach(Link link, rank::Register registration) {
  const absl::MutexLock lock(mutex_);
  return ClusterAtPresentTime().Attach(std::move(link), std::move(registration));
}

void Engine::Deliver(WorkerId id, rank::WorkerMessage message) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Deliver(id, std::move(message));
}

void Engine::Detach(WorkerId id) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Detach(id);
}

void Engine::NoteWorkerFailure(std::string_view description) {
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().NoteWorkerFailure(description);
}

bool Engine::Serve(Link link, absl::FunctionRef<bool(rank::WorkerMessage&)> read) {
  rank::WorkerMessage message;
  if (!read(message) || !message.has_registration()) return false;
  const WorkerId id = Attach(std::move(link), message.registration());
  while (read(message)) Deliver(id, std::exchange(message, {}));
  Detach(id);
  return true;
}

v1::ServerStatus Engine::Describe() {
  const absl::MutexLock lock(mutex_);
  return DescribeCluster(cluster_);
}

std::optional<int64_t> Engine::MaxSequenceTokens() {
  const absl::MutexLock lock(mutex_);
  std::optional<int64_t> fewest;
  for (const Group& group : cluster_.groups()) {
    if (group.epoch() == nullptr) continue;
    fewest = std::min(fewest.value_or(group.pool_tokens()), group.pool_tokens());
  }
  return fewest;
}

void Engine::Stop() {
  const auto stopped = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return cluster_.stopped(); };
  const absl::MutexLock lock(mutex_);
  ClusterAtPresentTime().Stop();
  mutex_.Await(absl::Condition(&stopped));
}

}  // namespace shardwell

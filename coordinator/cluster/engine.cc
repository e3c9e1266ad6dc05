#include "coordinator/cluster/engine.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace shardwell {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(100);

}  // namespace

Engine::Engine(ClusterOptions options, Cluster::Events events)
    : cluster_(WithThreads(std::move(options)), clock_, Watched(std::move(events))),
      ticker_([this] {
        while (!closing_.WaitForNotificationWithTimeout(kTickPeriod)) {
          const absl::MutexLock lock(mutex_);
          Now().Tick();
        }
      }) {}

ClusterOptions Engine::WithThreads(ClusterOptions options) {
  options.run_aside = [this](std::function<void()> work, std::function<void()> then) {
    aside_.Post([this, work = std::move(work), then = std::move(then)] {
      work();
      const absl::MutexLock lock(mutex_);
      then();
    });
  };
  return options;
}

Cluster::Events Engine::Watched(Cluster::Events events) {
  events.ready = [this, tell = std::move(events.ready)](bool ready) { tell(ready_ = ready); };
  return events;
}

// Time in which this process did not run, or by which the system's clock jumped, does not count:
// a coordinator that wakes from a freeze must not take its workers for the silent ones.
Cluster& Engine::Now() {
  const absl::Time now = absl::Now();
  clock_.now +=
      std::clamp(now - std::exchange(last_call_, now), absl::ZeroDuration(), 2 * kTickPeriod);
  return cluster_;
}

void Engine::Submit(std::vector<SequenceSpec> sequences, Listener listener) {
  const absl::MutexLock lock(mutex_);
  Now().Submit(std::move(sequences), std::move(listener));
}

void Engine::Cancel(SequenceId id) {
  const absl::MutexLock lock(mutex_);
  Now().Cancel(id);
}

WorkerId Engine::Attach(Link link, rank::Register registration) {
  const absl::MutexLock lock(mutex_);
  return Now().Attach(std::move(link), std::move(registration));
}

void Engine::Deliver(WorkerId id, rank::WorkerMessage message) {
  const absl::MutexLock lock(mutex_);
  Now().Deliver(id, std::move(message));
}

void Engine::Detach(WorkerId id) {
  const absl::MutexLock lock(mutex_);
  Now().Detach(id);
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
  return cluster_.Describe();
}

void Engine::Stop() {
  const auto stopped = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return cluster_.stopped(); };
  const absl::MutexLock lock(mutex_);
  Now().Stop();
  mutex_.Await(absl::Condition(&stopped));
}

}  // namespace shardwell

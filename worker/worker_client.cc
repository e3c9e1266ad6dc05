#include "worker/worker_client.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/rank_timing.h"
#include "base/status.h"
#include "worker/transport.h"

namespace shardwell {
namespace {

constexpr absl::Duration kRetryWait = absl::Milliseconds(250);
// Time is counted in ticks of the watching thread, so a freeze of this process does not count.
constexpr int64_t kTickMs = 100;

// What Stop and the end of a stream have in common: each cuts a wait short.
struct Signals {
  absl::Mutex mutex;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
  bool stream_ended ABSL_GUARDED_BY(mutex) = false;
};

// A transport, and the watch on it. Whoever has it may send, even after it has ended.
class Connection {
 public:
  Connection(std::unique_ptr<Transport> transport, Readiness::OnChange on_ready)
      : transport_(std::move(transport)), readiness_(std::move(on_ready)) {}

  void Open() { transport_->Open(); }

  void Send(rank::WorkerMessage message) {
    readiness_.OnSent(message);
    transport_->Send(std::move(message));
  }

  bool Read(rank::CoordinatorMessage& message) {
    if (!transport_->Read(message)) return false;
    silent_ticks_ = 0;
    readiness_.OnReceived(message);
    if (message.has_welcome()) {
      timeout_ticks_ = std::clamp<int64_t>(message.welcome().heartbeat_timeout_ms() / kTickMs,
                                           kHeartbeatsPerTimeout, 1 << 24);
      welcomed_ = true;
    }
    return true;
  }

  // Sends heartbeats, gives up on a silent coordinator, and passes on a request to stop.
  void Watch(Signals& signals) {
    bool leaving = false;
    const auto has_news = [&]() ABSL_SHARED_LOCKS_REQUIRED(signals.mutex) {
      return signals.stream_ended || signals.stopping != leaving;
    };
    const absl::MutexLock lock(signals.mutex);
    for (int64_t tick = 1;; ++tick) {
      signals.mutex.AwaitWithTimeout(absl::Condition(&has_news), absl::Milliseconds(kTickMs));
      if (signals.stream_ended) return;
      rank::WorkerMessage message;
      if (signals.stopping && !std::exchange(leaving, true)) {
        message.mutable_leaving();
        welcomed_ ? Send(message) : Cancel();
      } else if (++silent_ticks_ > kWorkerPatience * timeout_ticks_ && !dismissed) {
        Cancel();
      } else if (welcomed_ && tick % (timeout_ticks_ / kHeartbeatsPerTimeout) == 0) {
        message.mutable_heartbeat();
        Send(message);
      }
    }
  }

  void Cancel() { transport_->Cancel(); }
  bool welcomed() const { return welcomed_; }

  // Follows a Read that failed, or Cancel.
  absl::Status Close() {
    readiness_.OnEnd();
    absl::Status status = transport_->Finish();
    if (silent_ticks_ > kWorkerPatience * timeout_ticks_)
      return absl::UnavailableError("it is silent");
    return status;
  }

  std::atomic<bool> dismissed = false;

 private:
  const std::unique_ptr<Transport> transport_;
  Readiness readiness_;
  std::atomic<bool> welcomed_ = false;
  std::atomic<int64_t> silent_ticks_ = 0;
  std::atomic<int64_t> timeout_ticks_ = 5000 / kTickMs;
};

absl::Status Stuck() { return absl::AbortedError("a step is stuck; this worker must start again"); }

}  // namespace

struct WorkerClient::State {
  State(std::string coordinator, WorkerOptions options, Readiness::OnChange on_ready)
      : address(std::move(coordinator)),
        trust(options.trust),
        on_ready(std::move(on_ready)),
        worker(std::move(options)) {}

  // These return why the worker must end, if it must.
  std::optional<absl::Status> Attach() {
    const auto connection = std::make_shared<Connection>(MakeTransport(address, trust), on_ready);
    SetStreamEnded(false);
    const std::jthread watcher([&] { connection->Watch(signals); });
    connection->Open();
    worker.Connect(std::bind_front(&Connection::Send, connection));
    std::optional<absl::Status> end = Serve(*connection);
    const absl::Status why = connection->Close();
    SetStreamEnded(true);
    if (end || connection->dismissed) return end;
    if (absl::IsUnauthenticated(why)) return Annotate(why, "the coordinator at " + address);
    if (absl::IsUnimplemented(why)) {
      return Invalid(address, " takes no workers; give the coordinator's --cluster-port");
    }
    Complain(connection->welcomed(), why);
    return worker.Disconnect() ? std::nullopt : std::optional(Stuck());
  }

  std::optional<absl::Status> Serve(Connection& connection) {
    for (rank::CoordinatorMessage message; connection.Read(message);) {
      if (message.has_dismiss()) {
        connection.dismissed = true;
        std::optional<absl::Status> end = Obey(message.dismiss());
        // The coordinator takes the end of the stream to mean that the saves are done.
        connection.Cancel();
        return end;
      }
      LOG_IF(INFO, message.has_welcome() && !std::exchange(complaint, "").empty())
          << "joined the coordinator at " << address;
      if (const absl::Status status = worker.Handle(std::exchange(message, {})); !status.ok()) {
        LOG(WARNING) << "dropping the coordinator: " << status.message();
        connection.Cancel();
        break;
      }
    }
    return std::nullopt;
  }

  std::optional<absl::Status> Obey(const rank::Dismiss& dismiss) {
    if (dismiss.then() == rank::Dismiss::RESTART) return absl::AbortedError(dismiss.error());
    if (!worker.Disconnect()) return Stuck();
    Flush();
    if (!dismiss.error().empty()) return absl::FailedPreconditionError(dismiss.error());
    if (dismiss.then() != rank::Dismiss::WAIT) return absl::OkStatus();
    LOG(INFO) << "the coordinator has stopped; keeping the weights for the next one";
    return std::nullopt;
  }

  void Flush() {
    LOG_IF(WARNING, !worker.FlushSaves(absl::Now() + kMostTimeToFlush))
        << "the cache store is too slow; some blocks were not saved";
  }

  // Once for each cause.
  void Complain(bool was_attached, const absl::Status& why) {
    const std::string line = was_attached ? absl::StrCat("lost the coordinator at ", address,
                                                         ", or was fenced off; keeping the weights")
                                          : absl::StrCat("waiting for the coordinator at ", address,
                                                         " (", why.message(), ")");
    LOG_IF(INFO, std::exchange(complaint, line) != line) << line;
  }

  void SetStreamEnded(bool ended) {
    const absl::MutexLock lock(signals.mutex);
    signals.stream_ended = ended;
  }

  bool StopsWithin(absl::Duration wait) {
    const absl::MutexLock lock(signals.mutex);
    return signals.mutex.AwaitWithTimeout(absl::Condition(&signals.stopping), wait);
  }

  const std::string address;
  const Trust trust;
  const Readiness::OnChange on_ready;
  Signals signals;
  std::string complaint;
  Worker worker;
};

WorkerClient::WorkerClient(std::string coordinator, WorkerOptions options,
                           Readiness::OnChange on_ready)
    : state_(std::make_unique<State>(std::move(coordinator), std::move(options),
                                     std::move(on_ready))) {}

WorkerClient::~WorkerClient() = default;

absl::Status WorkerClient::Run() {
  do {
    if (const std::optional<absl::Status> end = state_->Attach()) return *end;
  } while (!state_->StopsWithin(kRetryWait));
  state_->Flush();
  return absl::OkStatus();
}

void WorkerClient::Stop() {
  const absl::MutexLock lock(state_->signals.mutex);
  state_->signals.stopping = true;
}

}  // namespace shardwell

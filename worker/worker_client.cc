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
// The heartbeat timeout has this value until a Welcome gives the coordinator's.
constexpr int64_t kInitialTimeoutTicks = 5000 / kTickMs;
constexpr int64_t kMaxTimeoutTicks = 1 << 24;

// The two events that cut a wait short: a call of Stop, and the end of the current stream.
struct Signals {
  absl::Mutex mutex;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
  bool stream_ended ABSL_GUARDED_BY(mutex) = false;
};

// One stream to the coordinator, with its heartbeats and its readiness. Any thread may call Send,
// even after the stream has ended.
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
                                           kHeartbeatsPerTimeout, kMaxTimeoutTicks);
      welcomed_ = true;
    }
    return true;
  }

  // Runs on a thread of its own until the stream ends. It sends heartbeats, cancels the stream if
  // the coordinator is silent for too long, and sends Leaving when the worker is told to stop.
  void Watch(Signals& signals) {
    bool leaving = false;
    const auto should_wake = [&]() ABSL_SHARED_LOCKS_REQUIRED(signals.mutex) {
      return signals.stream_ended || signals.stopping != leaving;
    };
    const absl::MutexLock lock(signals.mutex);
    for (int64_t tick = 1;; ++tick) {
      signals.mutex.AwaitWithTimeout(absl::Condition(&should_wake), absl::Milliseconds(kTickMs));
      if (signals.stream_ended) return;
      rank::WorkerMessage message;
      if (signals.stopping && !leaving) {
        leaving = true;
        message.mutable_leaving();
        if (welcomed_) {
          Send(message);
        } else {
          Cancel();
        }
      } else if (++silent_ticks_ > kWorkerTimeoutFactor * timeout_ticks_ && !dismissed) {
        Cancel();
      } else if (welcomed_ && tick % (timeout_ticks_ / kHeartbeatsPerTimeout) == 0) {
        message.mutable_heartbeat();
        Send(message);
      }
    }
  }

  void Cancel() { transport_->Cancel(); }
  bool welcomed() const { return welcomed_; }

  // Returns why the stream ended. Call it after Cancel or a failed Read.
  absl::Status Close() {
    readiness_.OnEnd();
    absl::Status status = transport_->Finish();
    if (silent_ticks_ > kWorkerTimeoutFactor * timeout_ticks_) {
      return absl::UnavailableError("it is silent");
    }
    return status;
  }

  // Whether a Dismiss has arrived. The coordinator is silent after that, while the saves are
  // flushed.
  std::atomic<bool> dismissed = false;

 private:
  const std::unique_ptr<Transport> transport_;
  Readiness readiness_;
  std::atomic<bool> welcomed_ = false;
  std::atomic<int64_t> silent_ticks_ = 0;
  std::atomic<int64_t> timeout_ticks_ = kInitialTimeoutTicks;
};

absl::Status StuckStepError() {
  return absl::AbortedError("a step is stuck; this worker must start again");
}

}  // namespace

struct WorkerClient::State {
  State(std::string coordinator, WorkerOptions options, Readiness::OnChange on_ready)
      : address(std::move(coordinator)),
        trust(options.trust),
        on_ready(std::move(on_ready)),
        worker(std::move(options)) {}

  // Opens one stream and serves until it ends. Returns the status with which Run must end, or
  // nullopt if the worker should reconnect.
  std::optional<absl::Status> Attach() {
    const auto connection = std::make_shared<Connection>(MakeTransport(address, trust), on_ready);
    SetStreamEnded(false);
    const std::jthread watcher([&] { connection->Watch(signals); });
    connection->Open();
    worker.Connect(std::bind_front(&Connection::Send, connection));
    std::optional<absl::Status> exit_status = Serve(*connection);
    const absl::Status why = connection->Close();
    SetStreamEnded(true);
    if (exit_status || connection->dismissed) return exit_status;
    if (absl::IsUnauthenticated(why)) return Annotate(why, "the coordinator at " + address);
    if (absl::IsUnimplemented(why)) {
      return Invalid(address, " takes no workers; give the coordinator's --cluster-port");
    }
    LogOutage(connection->welcomed(), why);
    return worker.Disconnect() ? std::nullopt : std::optional(StuckStepError());
  }

  // Passes messages to the worker until the stream ends. The result is as for Attach.
  std::optional<absl::Status> Serve(Connection& connection) {
    for (rank::CoordinatorMessage message; connection.Read(message);) {
      if (message.has_dismiss()) {
        connection.dismissed = true;
        std::optional<absl::Status> exit_status = HandleDismiss(message.dismiss());
        // The coordinator takes the end of the stream to mean that the saves are done.
        connection.Cancel();
        return exit_status;
      }
      if (message.has_welcome() && !last_outage_line.empty()) {
        last_outage_line.clear();
        LOG(INFO) << "joined the coordinator at " << address;
      }
      const absl::Status status = worker.Handle(std::move(message));
      message = {};
      if (!status.ok()) {
        LOG(WARNING) << "dropping the coordinator: " << status.message();
        connection.Cancel();
        break;
      }
    }
    return std::nullopt;
  }

  // Does what a Dismiss asks. The result is as for Attach.
  std::optional<absl::Status> HandleDismiss(const rank::Dismiss& dismiss) {
    if (dismiss.then() == rank::Dismiss::RESTART) return absl::AbortedError(dismiss.error());
    if (!worker.Disconnect()) return StuckStepError();
    Flush();
    if (!dismiss.error().empty()) return absl::FailedPreconditionError(dismiss.error());
    if (dismiss.then() != rank::Dismiss::WAIT) return absl::OkStatus();
    LOG(INFO) << "the coordinator has stopped; keeping the weights for the next one";
    return std::nullopt;
  }

  void Flush() {
    LOG_IF(WARNING, !worker.FlushSaves(absl::Now() + kMaxFlushTime))
        << "the cache store is too slow; some blocks were not saved";
  }

  // Logs why there is no coordinator, unless the last attempt logged the same.
  void LogOutage(bool was_attached, const absl::Status& why) {
    const std::string line = was_attached ? absl::StrCat("lost the coordinator at ", address,
                                                         ", or was fenced off; keeping the weights")
                                          : absl::StrCat("waiting for the coordinator at ", address,
                                                         " (", why.message(), ")");
    if (line == last_outage_line) return;
    last_outage_line = line;
    LOG(INFO) << line;
  }

  void SetStreamEnded(bool ended) {
    const absl::MutexLock lock(signals.mutex);
    signals.stream_ended = ended;
  }

  // Waits for up to `wait`, and returns whether Stop has been called.
  bool WaitForStop(absl::Duration wait) {
    const absl::MutexLock lock(signals.mutex);
    return signals.mutex.AwaitWithTimeout(absl::Condition(&signals.stopping), wait);
  }

  const std::string address;
  const Trust trust;
  const Readiness::OnChange on_ready;
  Signals signals;
  std::string last_outage_line;  // What LogOutage last logged. A Welcome clears it.
  Worker worker;
};

WorkerClient::WorkerClient(std::string coordinator, WorkerOptions options,
                           Readiness::OnChange on_ready)
    : state_(std::make_unique<State>(std::move(coordinator), std::move(options),
                                     std::move(on_ready))) {}

WorkerClient::~WorkerClient() = default;

absl::Status WorkerClient::Run() {
  do {
    if (const std::optional<absl::Status> exit_status = state_->Attach()) return *exit_status;
  } while (!state_->WaitForStop(kRetryWait));
  state_->Flush();
  return absl::OkStatus();
}

void WorkerClient::Stop() {
  const absl::MutexLock lock(state_->signals.mutex);
  state_->signals.stopping = true;
}

}  // namespace shardwell

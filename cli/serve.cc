// The `serve` command, which runs a coordinator in this process and supervises its workers.
#include "cli/serve.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/log/log.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/dead_end.h"
#include "cli/local_workers.h"
#include "cli/server_flags.h"
#include "cli/stop_signal.h"
#include "coordinator/coordinator.h"

namespace shardwell {
namespace {

// Holds the reason for the server to stop: OK for a signal, or else an error. The first reason that
// is set wins. Thread-safe.
class StopReason {
 public:
  void Set(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!status_) status_ = status;
  }

  // Returns the reason, or nullopt if none is set within `timeout`.
  std::optional<absl::Status> Wait(absl::Duration timeout) {
    const auto is_set = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return status_.has_value(); };
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&is_set), timeout);
    return status_;
  }

 private:
  absl::Mutex mutex_;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
};

// If a worker fails this many times before the server has first been ready, the setup is assumed to
// be wrong, and the server stops.
constexpr int kMaxFailedStarts = 3;

absl::Status CheckFirstStarts(const std::vector<WorkerFailures>& workers) {
  const WorkerFailures& worst = *std::ranges::max_element(workers, {}, &WorkerFailures::count);
  if (worst.count < kMaxFailedStarts) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(worst.last, ", after ", worst.count - 1, " others in its place"));
}

// Keeps the workers and any job running until there is a reason to stop. Then stops the job and the
// coordinator, and returns that reason.
absl::Status Supervise(Coordinator& coordinator, LocalWorkers& workers, DeadEndDetector dead_ends,
                       const ServerJob& job, StopReason& stop_reason) {
  std::jthread job_thread;
  std::optional<absl::Status> status;
  do {
    workers.Poll();
    absl::Status failed;
    if (coordinator.ready()) {
      dead_ends.NoteReady();
      if (job && !job_thread.joinable()) {
        job_thread = std::jthread([&](const std::stop_token& stop) {
          stop_reason.Set(job(coordinator.http_port(), stop));
        });
      }
    } else if (coordinator.opened()) {
      // Time is counted in polls, so a freeze of this process does not count.
      failed =
          dead_ends.Check(LocalWorkers::kPollPeriod, coordinator.Describe(), workers.failures());
    } else {
      failed = CheckFirstStarts(workers.failures());
    }
    if (!failed.ok()) stop_reason.Set(failed);
    status = stop_reason.Wait(LocalWorkers::kPollPeriod);
  } while (!status);
  // This asks the job to stop, and waits for it.
  job_thread = std::jthread();
  // A rank that dies while streams are being finished is still replaced.
  workers.StopRestartingCleanExits();
  absl::Notification stopped;
  const std::jthread stopper([&] {
    coordinator.Stop();
    stopped.Notify();
  });
  while (!stopped.WaitForNotificationWithTimeout(LocalWorkers::kPollPeriod)) workers.Poll();
  return *status;
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto parsed = std::make_shared<CoordinatorFlags>();
  parsed->options.local_workers = true;
  AddCoordinatorFlags(flags, *parsed);
  AddDeviceFlags(flags, parsed->device);
  return [parsed] {
    RETURN_IF_ERROR(ApplyCoordinatorFlags(*parsed));
    LogStandardStreams();
    return Serve(parsed->options, parsed->device);
  };
}

}  // namespace

absl::Status Serve(const CoordinatorOptions& options, const DeviceOptions& device,
                   const ServerJob& job) {
  const auto is_float32 = [](const std::string& flag) {
    return flag.starts_with("float") && flag != "float16";
  };
  ASSIGN_OR_RETURN(const DeviceChoice choice,
                   ChooseDevice(device.device, {.workers = options.workers(),
                                                .float32 = is_float32(options.dtype) ||
                                                           is_float32(options.kv_cache_dtype)}));
  LOG(INFO) << "device: " << choice.description;
  const auto stop_reason = std::make_shared<StopReason>();
  const auto handle_signals = [&] {
    OnStopSignal([stop_reason] {
      LOG(INFO) << "stopping";
      stop_reason->Set(absl::OkStatus());
    });
  };
  ASSIGN_OR_RETURN(
      const auto coordinator,
      Coordinator::Start(options, std::bind_front(&StopReason::Set, stop_reason), handle_signals));
  const std::vector<std::string> flags = {"--coordinator", coordinator->cluster_address(),
                                          "--quiet"};
  const int ranks = options.workers() - options.spares;
  LocalWorkers workers(flags, choice,
                       device.threads > 0 ? device.threads : std::max(1, UsableCores() / ranks),
                       std::bind_front(&Coordinator::NoteWorkerFailure, coordinator.get()));
  return Supervise(*coordinator, workers,
                   DeadEndDetector(options.min_tensor_parallel_size, options.timeouts), job,
                   *stop_reason);
}

const Command kServe{"serve", "Serve a model: a coordinator, and a worker process for each rank",
                     "shardwell serve HuggingFaceTB/SmolLM2-135M-Instruct --tensor-parallel-size 2",
                     Define};

}  // namespace shardwell

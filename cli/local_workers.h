// The supervisor of a host's worker processes, which `serve` and `worker` both use.
#ifndef SHARDWELL_CLI_LOCAL_WORKERS_H_
#define SHARDWELL_CLI_LOCAL_WORKERS_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/file.h"
#include "cli/dead_end.h"
#include "worker/device.h"

namespace shardwell {

// Runs one worker process for each device, and restarts any that exits. No worker outlives this
// object, or this process however it ends. Use it only on the main thread, because the kernel kills
// the workers when the thread that started them exits.
class LocalWorkers {
 public:
  static constexpr absl::Duration kPollPeriod = absl::Milliseconds(50);

  // Prepares `devices.workers` workers, which the first Poll starts. Each runs `shardwell worker`
  // with `flags`, its own device and `threads` threads. `on_failure` may be null. Poll calls it
  // with a description of each worker that fails or cannot be started.
  LocalWorkers(const std::vector<std::string>& flags, const DeviceChoice& devices, int threads,
               std::function<void(const std::string&)> on_failure = nullptr);
  LocalWorkers(const LocalWorkers&) = delete;
  LocalWorkers& operator=(const LocalWorkers&) = delete;
  ~LocalWorkers();

  // Reaps workers that have exited, starts those whose restart delay has passed, and kills any that
  // a signal has kept stopped for 30 seconds. Call it every kPollPeriod.
  void Poll();

  // From this call on, a worker that exits with code 0 is not restarted. One that fails still is.
  void StopRestartingCleanExits() { keep_clean_exits_ = true; }
  // Sends each worker SIGTERM, which asks it to hand its rank over, and ends all restarts.
  void Terminate();
  // Returns whether any worker process exists.
  bool running() const;
  // Returns how many workers last reported, through ReportReady, that they are ready. A stopped
  // process does not count.
  int ready() const;

  // Returns the failures of each device's workers.
  std::vector<WorkerFailures> failures() const;
  // Returns whether no worker is running and each has exited with kExitError several times in a
  // row, as it does when the coordinator refuses it.
  bool all_refused() const;

 private:
  // The state of one device's worker, across its restarts.
  struct Slot {
    std::vector<std::string> arguments;
    // The pid is 0 while no process runs.
    pid_t pid = 0;
    // The read end of a pipe that gets one byte for each call of ReportReady, and the text of
    // ReportError.
    UniqueFd reports;
    bool ready = false;
    std::string reported_error;
    absl::Time started;
    absl::Time next_start = absl::InfinitePast();
    // When a signal such as SIGSTOP stopped the process, if it is stopped.
    std::optional<absl::Time> frozen_at;
    // The number of failures since a worker last ran for a minute, which sets the restart delay.
    int recent_failures = 0;
    WorkerFailures failures;
  };

  // Creates the slot's pipe and process.
  static absl::Status Spawn(Slot& slot);
  // Calls Spawn, and records the start or its failure.
  void Start(Slot& slot) const;
  static void ReadReports(Slot& slot);
  // Reads a running worker's reports, and notices whether it has exited or been stopped.
  void Watch(Slot& slot) const;
  // Records an exit, whose `status` is from waitpid, and sets the time of the restart.
  void OnExit(Slot& slot, int status) const;
  void RecordFailure(Slot& slot, std::string description, bool refused) const;

  const std::function<void(const std::string&)> on_failure_;
  std::vector<Slot> slots_;
  bool keep_clean_exits_ = false;
  bool terminated_ = false;
};

// Tells the supervisor whether this worker is ready. A worker process calls it with its --ready-fd.
// It never blocks.
void ReportReady(int fd, bool ready);
// Tells the supervisor the error with which this worker is about to exit. It never blocks.
void ReportError(int fd, const absl::Status& error);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LOCAL_WORKERS_H_

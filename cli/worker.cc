// The `worker` command. The process is either one worker itself, or the supervisor of one worker
// process for each device.
#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "absl/log/log.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "cli/server_flags.h"
#include "cli/spawn.h"
#include "cli/stop_signal.h"
#include "cli/supervisor_probes.h"
#include "worker/worker_client.h"

namespace shardwell {
namespace {

struct Options {
  std::string coordinator = "127.0.0.1:50052";
  WorkerOptions worker;
  TrustOptions trust;
  LogOptions log;
  int processes = 0;
  std::string health_host = "127.0.0.1";
  int health_port = -1;
  int parent_pid = 0;
  int ready_fd = -1;
  bool quiet = false;
};

// Runs `choice.workers` worker processes, and answers health probes if asked to. After a stop
// signal, it waits for the workers to hand over their ranks and exit.
absl::Status Supervise(const Options& options, const DeviceChoice& choice) {
  std::vector<std::string> flags = TrustFlags(options.trust);
  flags.insert(flags.end(), {"--coordinator", options.coordinator});
  if (options.worker.no_shared_memory) flags.emplace_back("--no-shared-memory");
  if (const std::string& address = options.worker.advertise_address; !address.empty()) {
    flags.insert(flags.end(), {"--advertise-address", address});
  }
  if (const std::string& name = options.worker.placement_group; !name.empty()) {
    flags.push_back("--placement-group=" + name);
  }
  SupervisorProbes probes;
  if (options.health_port >= 0) {
    RETURN_IF_ERROR(
        Annotate(probes.Listen(options.health_host, options.health_port), "--health-port"));
  }
  const int threads = options.worker.device.threads;
  LocalWorkers workers(flags, choice,
                       threads > 0 ? threads : std::max(1, UsableCores() / choice.workers));
  const auto stop = std::make_shared<absl::Notification>();
  OnStopSignal([stop] { stop->Notify(); });
  do {
    workers.Poll();
    probes.Report(workers.ready(), choice.workers);
    if (workers.all_refused()) return Invalid("no worker process can serve, for the reasons above");
  } while (!stop->WaitForNotificationWithTimeout(LocalWorkers::kPollPeriod));
  workers.Terminate();
  while (workers.running()) {
    probes.Report(0, choice.workers);
    absl::SleepFor(LocalWorkers::kPollPeriod);
    workers.Poll();
  }
  return absl::OkStatus();
}

// Becomes a supervisor if there is a health port, --processes, or GPUs of which none was singled
// out with cuda:N. Otherwise runs one worker in this process.
absl::Status RunWorkerCommand(Options options) {
  if (options.parent_pid != 0) DieWithParent(options.parent_pid);
  RETURN_IF_ERROR(OpenLog(options.log));
  LogStandardStreams();
  ASSIGN_OR_RETURN(options.worker.trust, Trust::Load(options.trust));
  std::string& device = options.worker.device.device;
  const bool one_gpu = device.starts_with("cuda:") && options.processes == 0;
  ASSIGN_OR_RETURN(DeviceChoice choice,
                   ChooseDevice(device, {.workers = one_gpu ? 1 : options.processes}));
  LOG_IF(INFO, options.parent_pid == 0) << "device: " << choice.description;
  if (options.health_port >= 0 || (!one_gpu && choice.workers > 0)) {
    choice.workers = std::max(choice.workers, 1);
    return Supervise(options, choice);
  }
  device = choice.ForRank(0);
  Readiness::OnChange on_ready;
  if (options.ready_fd >= 0) on_ready = std::bind_front(ReportReady, options.ready_fd);
  // The client is never destroyed, because its destructor would wait for a download or a hung
  // store.
  static auto* const client = new WorkerClient(options.coordinator, options.worker, on_ready);
  OnStopSignal([] { client->Stop(); });
  absl::Status status = client->Run();
  // Under `serve`, the coordinator has already logged why it dismissed this worker, to the same
  // terminal.
  if (options.quiet && absl::IsFailedPrecondition(status)) {
    ReportError(options.ready_fd, status);
    std::quick_exit(kExitError);
  }
  return status;
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Cluster");
  flags.Add("--coordinator", &options->coordinator,
            "HOST:PORT of the coordinator's --cluster-port");
  flags.Add("--advertise-address", &options->worker.advertise_address,
            "This host's IP address, for ranks on other hosts; by default the one that the "
            "coordinator sees");
  flags.Add("--placement-group", &options->worker.placement_group,
            "Be in a group only with workers that were given the same name, such as their rack's");
  flags.Add("--no-shared-memory", &options->worker.no_shared_memory,
            "Reach the other ranks over the network, even on the same host");
  AddTrustFlags(flags, options->trust);
  AddDeviceFlags(flags, options->worker.device);
  flags.Add("--processes", &options->processes, 1, 1024,
            "Run this many workers, and restart any that exits. By default there is one for each "
            "GPU; on a CPU or cuda:N, this process is the worker");
  flags.Section("Probes");
  flags.Add(
      "--health-port", &options->health_port, 0, 65535,
      "Run a supervisor, even for one worker, that answers /health and /ready on this port; 0 "
      "takes a free one");
  flags.Add("--health-host", &options->health_host, "The address on which to answer the probes");
  AddLogFlags(flags, options->log);
  flags.Section("");
  flags.Add("--parent-pid", &options->parent_pid, 1, 1 << 30, "Set by a supervisor");
  flags.Add("--ready-fd", &options->ready_fd, 0, 1 << 30, "Set by a supervisor");
  flags.Add("--quiet", &options->quiet, "Set by `serve`");
  return [options] {
    absl::Status status = RunWorkerCommand(*options);
    if (!status.ok() && options->ready_fd >= 0) ReportError(options->ready_fd, status);
    return status;
  };
}

}  // namespace

const Command kWorker{"worker",
                      "Run this host's workers; the coordinator gives each a model and a rank",
                      "shardwell worker --coordinator 127.0.0.1:50052 --threads 4", Define};

}  // namespace shardwell

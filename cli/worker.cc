#include <memory>
#include <string>

#include "absl/log/log.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "cli/server_flags.h"
#include "cli/stop_signal.h"
#include "worker/worker_client.h"

namespace shardwell {
namespace {

struct Options {
  std::string coordinator = "127.0.0.1:50052";
  WorkerOptions worker;
  int parent_pid = 0;
};

absl::Status Work(Options options) {
  if (options.parent_pid != 0) DieWithParent(options.parent_pid);
  ASSIGN_OR_RETURN(const DeviceChoice choice, ChooseDevice(options.worker.device.device, {}));
  LOG_IF(INFO, options.parent_pid == 0) << "device: " << choice.description;
  options.worker.device.device = choice.ForRank(0);
  // Never destroyed: that would wait for a download, or for a store that hangs.
  static auto* const client = new WorkerClient(options.coordinator, options.worker);
  OnStopSignal([] { client->Stop(); });
  const absl::Status status = client->Run();
  // `serve` reports its workers' errors itself.
  return options.parent_pid != 0 ? absl::OkStatus() : status;
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Cluster");
  flags.Add("--coordinator", &options->coordinator,
            "HOST:PORT of the coordinator's --cluster-port");
  flags.Add("--advertise-address", &options->worker.advertise_address,
            "This host's IP address, for ranks on other hosts; by default the one that the "
            "coordinator sees");
  flags.Add("--no-shared-memory", &options->worker.no_shared_memory,
            "Reach the other ranks over the network, even on the same host");
  AddDeviceFlags(flags, options->worker.device);
  flags.Section("");
  flags.Add("--parent-pid", &options->parent_pid, 1, 1 << 30, "Set by `serve`");
  return [options] { return Work(*options); };
}

}  // namespace

const Command kWorker{"worker", "Run one worker; the coordinator gives it a model and a rank",
                      "shardwell worker --coordinator 127.0.0.1:50052 --threads 4", Define};

}  // namespace shardwell

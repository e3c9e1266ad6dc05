#include <algorithm>
#include <memory>
#include <optional>

#include "absl/log/log.h"
#include "absl/synchronization/mutex.h"
#include "base/host.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "cli/server_flags.h"
#include "cli/stop_signal.h"
#include "coordinator/coordinator.h"

namespace shardwell {
namespace {

// Why the server ends: the first reason given.
class Ending {
 public:
  void Set(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!status_) status_ = status;
  }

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

absl::Status Serve(const CoordinatorOptions& options, DeviceOptions device) {
  const auto is_float32 = [](const std::string& flag) {
    return flag.starts_with("float") && flag != "float16";
  };
  ASSIGN_OR_RETURN(const DeviceChoice choice,
                   ChooseDevice(device.device, {.ranks = options.tensor_parallel_size,
                                                .float32 = is_float32(options.dtype) ||
                                                           is_float32(options.kv_cache_dtype)}));
  LOG(INFO) << "device: " << choice.description;
  if (device.threads == 0)
    device.threads = std::max(1, UsableCores() / options.tensor_parallel_size);
  const auto ending = std::make_shared<Ending>();
  // Declared first, so that the coordinator has stopped them in order before any is killed.
  LocalWorkers workers;
  ASSIGN_OR_RETURN(const auto coordinator,
                   Coordinator::Start(options, std::bind_front(&Ending::Set, ending)));
  OnStopSignal([ending] {
    LOG(INFO) << "stopping";
    ending->Set(absl::OkStatus());
  });
  for (int i = 0; i < options.tensor_parallel_size; ++i) {
    device.device = choice.ForRank(i);
    RETURN_IF_ERROR(workers.Start(coordinator->cluster_address(), device));
  }
  // The coordinator never hears of a worker that dies before it registers.
  while (true) {
    if (const auto status = ending->Wait(absl::Seconds(1))) return *status;
    if (const absl::Status status = workers.Check(); !status.ok()) ending->Set(status);
  }
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options =
      std::make_shared<CoordinatorOptions>(CoordinatorOptions{.local_workers = true});
  const auto device = std::make_shared<DeviceOptions>();
  AddCoordinatorFlags(flags, *options);
  AddDeviceFlags(flags, *device);
  return [options, device] { return Serve(*options, *device); };
}

}  // namespace

const Command kServe{"serve", "Serve a model: a coordinator, and a worker process for each rank",
                     "shardwell serve HuggingFaceTB/SmolLM2-135M-Instruct --tensor-parallel-size 2",
                     Define};

}  // namespace shardwell

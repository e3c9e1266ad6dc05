// The `coordinator` command, which runs a coordinator that separately started workers connect to.
#include "coordinator/coordinator.h"

#include <memory>

#include "absl/log/log.h"
#include "absl/synchronization/notification.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/server_flags.h"
#include "cli/stop_signal.h"

namespace shardwell {
namespace {

// Serves until a stop signal arrives.
absl::Status RunCoordinator(const CoordinatorOptions& options) {
  const auto stop = std::make_shared<absl::Notification>();
  const auto handle_signals = [&] { OnStopSignal([stop] { stop->Notify(); }); };
  ASSIGN_OR_RETURN(const auto coordinator, Coordinator::Start(options, nullptr, handle_signals));
  LOG(INFO) << "waiting for " << options.workers() << " x `shardwell worker --coordinator "
            << coordinator->cluster_address() << "`";
  stop->WaitForNotification();
  LOG(INFO) << "stopping";
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto parsed = std::make_shared<CoordinatorFlags>();
  AddCoordinatorFlags(flags, *parsed);
  return [parsed] {
    RETURN_IF_ERROR(ApplyCoordinatorFlags(*parsed));
    LogStandardStreams();
    return RunCoordinator(parsed->options);
  };
}

}  // namespace

const Command kCoordinator{
    "coordinator", "Run only the coordinator; workers connect to it",
    "shardwell coordinator HuggingFaceTB/SmolLM2-135M-Instruct --tensor-parallel-size 2", Define};

}  // namespace shardwell

#include "worker/device.h"

#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {

absl::Status CheckDevice(const std::string& device) {
  if (device == "auto" || device == "cpu" || device == "reference") return absl::OkStatus();
  if (device == "cuda") return Invalid("--device cuda: this build has no CUDA backend; use cpu");
  return Invalid("--device ", device, " is unknown; use auto, cpu or reference");
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceOptions& options) {
  RETURN_IF_ERROR(CheckDevice(options.device));
  if (options.device == "reference") return MakeReferenceBackend();
  return MakeCpuBackend(options.threads > 0 ? options.threads : UsableCores());
}

}  // namespace shardwell

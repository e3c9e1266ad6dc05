// The `plan` command, which says from a model's config alone whether it would fit some GPUs.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "cli/command.h"
#include "cli/plan_report.h"
#include "cli/server_flags.h"
#include "coordinator/deployment.h"
#include "worker/memory_plan.h"
#include "worker/model_source.h"

namespace shardwell {
namespace {

// These tensor-parallel sizes are planned, as far as the model allows, unless the user names one.
constexpr int kUsualSizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 16, 32};
// This limit is far beyond any GPU, and keeps sums of bytes from overflowing.
constexpr uint64_t kMaxGpuMemory = uint64_t{1} << 50;

struct Options {
  CoordinatorFlags serve;
  std::optional<uint64_t> gpu_memory;
  bool json = false;
};

absl::Status CheckGpuFlags(const Options& options) {
  const std::string& device = options.serve.device.device;
  if (device != "auto" && !device.starts_with("cuda")) {
    return Invalid("--device ", device, " is not supported here; `plan` is only for GPUs");
  }
  if (!options.gpu_memory) {
    return Invalid("--gpu-memory is required; give the memory of one GPU, such as 80GiB");
  }
  // A smaller size is most likely a number of gigabytes that lacks its unit.
  if (*options.gpu_memory < uint64_t{1} << 20 || *options.gpu_memory > kMaxGpuMemory) {
    return Invalid("--gpu-memory must be from 1MiB to 1024TiB, and have its unit, as in 80GiB");
  }
  return absl::OkStatus();
}

// `asked_size` is the value of --tensor-parallel-size, or 0 if that was not given.
absl::StatusOr<PlanReport> MakeReport(const Options& options, int asked_size) {
  ASSIGN_OR_RETURN(Deployment deployment, PlanDeploymentFromConfig(options.serve.options));
  rank::Assign& assign = deployment.assignment;
  assign.set_dummy_weights(true);
  ASSIGN_OR_RETURN(ModelConfig config, ModelConfigOf(assign));
  ASSIGN_OR_RETURN(const ModelSource source, ModelSource::Open(assign, std::move(config)));
  const PlannedGpu gpu{.memory_bytes = static_cast<int64_t>(options.gpu_memory.value_or(0)),
                       .graphs = !deployment.disabled_gpu_features.Has(GpuFeature::kGraphs)};
  PlanReport report{.model = options.serve.options.model,
                    .model_type = source.config.model_type,
                    .quantization = deployment.model.info.quantization(),
                    .kv_cache_dtype = assign.kv_cache_dtype(),
                    .max_model_len = assign.max_model_len(),
                    .gpu_memory_bytes = gpu.memory_bytes};

  const absl::StatusOr<MemoryPlan> whole = PlanMemory(assign, source, gpu, /*size=*/1);
  if (whole.ok()) report.whole = *whole;
  std::vector<int> sizes(std::begin(kUsualSizes), std::end(kUsualSizes));
  if (asked_size > 0) sizes = {asked_size};
  for (const int size : sizes) {
    if (!deployment.check_size(size).ok()) continue;
    report.sizes[size] = size == 1 ? whole : PlanMemory(assign, source, gpu, size);
  }
  const auto loads = [](const auto& row) { return row.second.ok(); };
  if (std::ranges::none_of(report.sizes, loads)) return report.sizes.begin()->second.status();
  return report;
}

absl::Status Plan(Options& options) {
  CoordinatorOptions& serve = options.serve.options;
  const int asked_size = serve.tensor_parallel_size;
  serve.tensor_parallel_size = std::max(asked_size, 1);
  RETURN_IF_ERROR(ApplyCoordinatorFlags(options.serve));
  RETURN_IF_ERROR(CheckGpuFlags(options));
  ASSIGN_OR_RETURN(const PlanReport report, MakeReport(options, asked_size));
  if (options.json) {
    PrintAsJson(report);
  } else {
    PrintAsText(report);
  }
  return absl::OkStatus();
}

// The command takes every flag of `serve`, so that a launch line can be planned as it is.
std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->serve.options.tensor_parallel_size = 0;
  flags.Section("Plan");
  flags.AddBytes("--gpu-memory", &options->gpu_memory,
                 "The memory of one GPU, such as 80GiB; this flag is required");
  flags.Add("--json", &options->json, "Print JSON");
  AddCoordinatorFlags(flags, options->serve);
  AddDeviceFlags(flags, options->serve.device);
  flags.HideAllBut({"--gpu-memory",
                    "--json",
                    "--config",
                    "--hf-token",
                    "--revision",
                    "--tensor-parallel-size",
                    "--enable-expert-parallel",
                    "--hf-overrides",
                    "--dtype",
                    "--quantization",
                    "--max-model-len",
                    "--max-num-seqs",
                    "--max-num-batched-tokens",
                    "--speculative-config",
                    "--enable-lora",
                    "--lora-modules",
                    "--max-loras",
                    "--max-lora-rank",
                    "--runner",
                    "--convert",
                    "--kv-cache-dtype",
                    "--kv-cache-memory-bytes",
                    "--state-memory-fraction",
                    "--gpu-memory-utilization",
                    "--deterministic",
                    "--enforce-eager"});
  return [options] { return Plan(*options); };
}

}  // namespace

const Command kPlan{"plan", "Say from a model's config alone whether it fits, and on how many GPUs",
                    "shardwell plan meta-llama/Llama-3.1-70B-Instruct --gpu-memory 80GiB", Define};

}  // namespace shardwell

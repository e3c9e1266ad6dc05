#include "worker/device.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {
namespace {

constexpr std::string_view kNoFloat32 =
    "CUDA computes in bfloat16 or float16, and float32 was asked for";

// Returns all the visible GPUs, or an error if GPU number `first` cannot be used.
absl::StatusOr<std::vector<cuda::GpuInfo>> UsableGpus(size_t first) {
  ASSIGN_OR_RETURN(cuda::Runtime* const runtime, cuda::LoadDefaultRuntime());
  ASSIGN_OR_RETURN(auto gpus, runtime->ListGpus());
  if (gpus.empty()) return Invalid("no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (first >= gpus.size()) return Invalid("the visible GPUs are 0 to ", gpus.size() - 1);
  RETURN_IF_ERROR(CheckGpu(gpus[first]));
  return gpus;
}

// Gives each worker a GPU, from number `first` on. If `workers` is 0, it takes all the rest.
absl::StatusOr<DeviceChoice> TakeGpus(const std::vector<cuda::GpuInfo>& gpus, int first,
                                      int workers) {
  const int usable = static_cast<int>(gpus.size()) - first;
  if (workers > usable) {
    return Invalid("each of the ", workers, " ranks and spares needs a GPU, and there are ", usable,
                   "; ask for fewer, widen CUDA_VISIBLE_DEVICES, or run `coordinator` with a "
                   "`worker` on each of several hosts");
  }
  if (workers == 0) workers = usable;
  for (int i = first; i < first + workers; ++i) RETURN_IF_ERROR(CheckGpu(gpus[i]));
  return DeviceChoice{"cuda", first, workers,
                      absl::StrCat("cuda, ", workers, " x ", gpus[first].name, " from GPU ", first,
                                   " of the ", gpus.size(), " visible")};
}

bool NamesCpu(std::string_view flag) {
  return flag == "cpu" || flag == "cpu-fast" || flag == "cpu-bf16" || flag == "reference";
}

// Leaves out what the model has no use for, since that would change its numerics id for nothing.
CpuArithmetic ArithmeticOf(std::string_view kind, const ComputeOptions& compute) {
  if (kind == "cpu-bf16") return {.bf16 = true};
  if (kind == "cpu" || compute.weights == DType::kF32 || compute.kv == DType::kF32) return {};
  const CpuArithmetic fastest = FastestCpuArithmetic();
  return {.bf16 = fastest.bf16 && compute.weights == DType::kBF16,
          .byte_inputs = fastest.byte_inputs && compute.has_four_bit_weights};
}

// Returns the number of the first GPU that `flag` names, or a negative number if it names none.
int FirstGpu(std::string_view flag) {
  if (flag == "auto" || flag == "cuda") return 0;
  int first = 0;
  return absl::ConsumePrefix(&flag, "cuda:") && absl::SimpleAtoi(flag, &first) ? first : -1;
}

}  // namespace

std::string DeviceChoice::ForRank(int rank) const {
  return first_gpu ? absl::StrCat(kind, ":", *first_gpu + rank) : kind;
}

absl::Status CheckDeviceFlag(const std::string& flag) {
  if (flag == "cpu-bf16" && !FastestCpuArithmetic().bf16) {
    return Invalid("--device cpu-bf16 needs an AMD CPU with AVX512-BF16; use --device cpu");
  }
  if (NamesCpu(flag) || FirstGpu(flag) >= 0) return absl::OkStatus();
  return Invalid("--device ", flag,
                 " is unknown; use auto, cpu, cpu-fast, cpu-bf16, cuda, cuda:N or reference");
}

absl::StatusOr<DeviceChoice> ChooseDevice(const std::string& flag, const DeviceNeeds& needs) {
  RETURN_IF_ERROR(CheckDeviceFlag(flag));
  if (NamesCpu(flag)) {
    return DeviceChoice{.kind = flag, .workers = needs.workers, .description = flag};
  }
  const int first = FirstGpu(flag);
  absl::StatusOr<std::vector<cuda::GpuInfo>> gpus = UsableGpus(first);
  if (gpus.ok() && needs.float32) gpus = Invalid(kNoFloat32, "; use a 16-bit type for a GPU");
  if (gpus.ok()) return TakeGpus(*gpus, first, needs.workers);
  if (flag != "auto") return Annotate(gpus.status(), "--device " + flag);
  // Most hosts without a driver have no GPU, so the advice on installing one is left out.
  const std::string_view why =
      absl::IsNotFound(gpus.status()) ? "there is no NVIDIA driver" : gpus.status().message();
  const std::string kind =
      needs.float32 || !FastestCpuArithmetic().byte_inputs ? "cpu" : "cpu-fast";
  return DeviceChoice{kind, {}, needs.workers, absl::StrCat(kind, ", since ", why)};
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceOptions& options,
                                                    const ComputeOptions& compute) {
  ASSIGN_OR_RETURN(const DeviceChoice choice, ChooseDevice(options.device, {}));
  const int threads = options.threads > 0 ? options.threads : UsableCores();
  if (choice.kind == "reference") return MakeReferenceBackend();
  if (!choice.first_gpu) return MakeCpuBackend(threads, ArithmeticOf(choice.kind, compute));
  ASSIGN_OR_RETURN(cuda::Runtime* const runtime, cuda::LoadDefaultRuntime());
  return OpenGpu(*runtime, *choice.first_gpu, threads, compute);
}

absl::StatusOr<std::unique_ptr<Backend>> OpenGpu(cuda::Runtime& runtime, int ordinal, int threads,
                                                 const ComputeOptions& compute) {
  if (compute.weights == DType::kF32 || compute.kv == DType::kF32) {
    return Invalid(kNoFloat32, "; use a 16-bit type, or --device cpu");
  }
  if (compute.weights != compute.kv && compute.kv != DType::kFp8) {
    return Invalid("on CUDA the weights (", DTypeName(compute.weights), ") and the KV cache (",
                   DTypeName(compute.kv),
                   ") must have one type; set --dtype, and use "
                   "--kv-cache-dtype auto or fp8");
  }
  return OpenCudaBackend(runtime, {.ordinal = ordinal,
                                   .dtype = compute.weights,
                                   .deterministic = compute.deterministic,
                                   .any_size = compute.any_size,
                                   .splits_by_outputs = compute.splits_by_outputs,
                                   .load_threads = threads});
}

}  // namespace shardwell

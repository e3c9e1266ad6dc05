// The emulated runtime and its devices. SHARDWELL_EMULATOR_GPUS sets the number of GPUs, and
// SHARDWELL_EMULATOR_MEMORY the bytes of each. SHARDWELL_EMULATOR_SEED seeds the order in which a
// kernel's threads run.
#include <atomic>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"
#include "kernels/cuda/runtime/kernel_table.h"

namespace shardwell::cuda::emulator {

absl::Mutex& GlobalMutex() {
  static auto* const mutex = new absl::Mutex();
  return *mutex;
}

int64_t IntFromEnvironment(const char* name, int64_t default_value) {
  int64_t value = default_value;
  if (const char* text = std::getenv(name)) CHECK(absl::SimpleAtoi(text, &value)) << name;
  return value;
}

bool PosesAsHopper() { return IntFromEnvironment("SHARDWELL_EMULATOR_HOPPER", 0) != 0; }

namespace {

int64_t MemoryBytes() { return IntFromEnvironment("SHARDWELL_EMULATOR_MEMORY", int64_t{4} << 30); }

class EmulatedDevice final : public Device {
 public:
  bool IsHopper() const override { return PosesAsHopper(); }

  absl::StatusOr<MemoryInfo> Memory() override { return MemoryInfo{MemoryBytes(), *free_bytes_}; }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override {
    if (IsThisThreadCapturing())
      return absl::InternalError("memory was allocated during a capture");
    const auto size = static_cast<int64_t>(bytes);
    if (size > *free_bytes_) return OutOfGpuMemory(bytes, *Memory());
    *free_bytes_ -= size;
    return AllocateMemory(bytes, /*pinned=*/false, [free = free_bytes_, size] { *free += size; });
  }

  absl::StatusOr<Buffer> AllocatePinned(size_t bytes) override {
    return AllocateMemory(bytes, /*pinned=*/true, nullptr);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(bool urgent) override {
    return emulator::CreateStream(urgent);
  }

  absl::StatusOr<KernelInfo> FindKernel(std::string_view name) override {
    const auto it = kernels_.find(name);
    if (it == kernels_.end()) return absl::InternalError(absl::StrCat("there is no kernel ", name));
    const KernelEntry& entry = it->second;
    return KernelInfo{entry.function, entry.threads, entry.shared_bytes, entry.params_bytes,
                      kMultiprocessors};
  }

  absl::StatusOr<std::vector<GemmAlgorithm>> SuggestGemms(const GemmProblem& problem,
                                                          bool unsplit) override {
    return emulator::SuggestGemms(problem, unsplit);
  }

  bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) override {
    return emulator::Supports(problem, algorithm);
  }

  absl::StatusOr<std::string> NewUniqueId() override { return emulator::NewUniqueId(); }

  absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id, int rank,
                                                        int size) override {
    return emulator::Connect(unique_id, rank, size);
  }

 private:
  const KernelTable kernels_ = AllKernels();
  // Buffers share this count, because one may be freed after the device is gone.
  const std::shared_ptr<std::atomic<int64_t>> free_bytes_ =
      std::make_shared<std::atomic<int64_t>>(MemoryBytes());
};

class EmulatedRuntime final : public Runtime {
 public:
  Versions versions() const override { return {.nccl = NcclVersion()}; }

  absl::StatusOr<std::vector<GpuInfo>> ListGpus() override {
    return std::vector<GpuInfo>(IntFromEnvironment("SHARDWELL_EMULATOR_GPUS", 4),
                                {"emulated GPU", /*capability=*/PosesAsHopper() ? 90 : 80,
                                 kMultiprocessors, MemoryBytes()});
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) override {
    RecordOpenedGpu(ordinal);
    return std::make_unique<EmulatedDevice>();
  }
};

}  // namespace
}  // namespace shardwell::cuda::emulator

shardwell::cuda::Runtime* ShardwellCudaRuntime(int revision) {
  static auto* const runtime = new shardwell::cuda::emulator::EmulatedRuntime();
  return revision == shardwell::cuda::kRuntimeRevision ? runtime : nullptr;
}

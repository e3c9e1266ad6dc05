// The emulated runtime and its devices. SHARDWELL_EMULATOR_GPUS and SHARDWELL_EMULATOR_MEMORY say
// how many there are and how many bytes each has; SHARDWELL_EMULATOR_SEED orders their threads.
#include <atomic>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"
#include "kernels/cuda/runtime/kernel_table.h"

namespace shardwell::cuda::emulator {

absl::Mutex& Lock() {
  static auto* const mutex = new absl::Mutex();
  return *mutex;
}

int64_t Setting(const char* name, int64_t otherwise) {
  if (const char* text = std::getenv(name)) CHECK(absl::SimpleAtoi(text, &otherwise)) << name;
  return otherwise;
}

namespace {

// Few, so that small tests make blocks take several items, yet enough to make the planner split.
constexpr int kMultiprocessors = 10;

int64_t MemoryBytes() { return Setting("SHARDWELL_EMULATOR_MEMORY", int64_t{4} << 30); }

class EmulatedDevice final : public Device {
 public:
  absl::StatusOr<MemoryInfo> Memory() override { return MemoryInfo{MemoryBytes(), *free_}; }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override {
    if (ThisThreadCaptures()) return absl::InternalError("memory was allocated during a capture");
    const auto size = static_cast<int64_t>(bytes);
    if (size > *free_) return OutOfGpuMemory(bytes, *Memory());
    *free_ -= size;
    return AllocateMemory(bytes, /*pinned=*/false, [free = free_, size] { *free += size; });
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
  const std::shared_ptr<std::atomic<int64_t>> free_ =
      std::make_shared<std::atomic<int64_t>>(MemoryBytes());
};

class EmulatedRuntime final : public Runtime {
 public:
  Versions versions() const override { return {}; }

  absl::StatusOr<std::vector<GpuInfo>> ListGpus() override {
    return std::vector<GpuInfo>(Setting("SHARDWELL_EMULATOR_GPUS", 4),
                                {"emulated GPU", 80, kMultiprocessors, MemoryBytes()});
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) override {
    NoteOpenedGpu(ordinal);
    return std::make_unique<EmulatedDevice>();
  }
};

}  // namespace
}  // namespace shardwell::cuda::emulator

shardwell::cuda::Runtime* ShardwellCudaRuntime(int revision) {
  static auto* const runtime = new shardwell::cuda::emulator::EmulatedRuntime();
  return revision == shardwell::cuda::kRuntimeRevision ? runtime : nullptr;
}

// The counting runtime's stream, device and list of GPUs.
#include "kernels/cuda/runtime/counting_runtime.h"

#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace shardwell::cuda {
namespace {

// A few small buffers grow with the number of thread blocks that a GPU holds. These are an H100's
// multiprocessors, and a typical number of blocks on each.
constexpr int kCapability = 90;
constexpr int kMultiprocessors = 132;
constexpr int kBlocksPerMultiprocessor = 2;
// An allowance for the CUDA context, whose real size only a GPU can tell.
constexpr int64_t kContextBytes = int64_t{512} << 20;
constexpr size_t kAlignment = 256;  // This is the alignment that cudaMalloc gives.

absl::Status OnlyCounts() { return absl::UnimplementedError("this device only counts memory"); }

class IdleStream final : public Stream {
 public:
  absl::Status Copy(const StridedCopy& /*rectangle*/) override { return absl::OkStatus(); }
  absl::Status Launch(const KernelInfo& /*kernel*/, int /*blocks*/, const void* /*params*/,
                      bool /*early*/) override {
    return absl::OkStatus();
  }
  absl::Status Gemm(const GemmProblem& /*problem*/, const GemmAlgorithm& /*algorithm*/,
                    const GemmOperands& /*operands*/) override {
    return absl::OkStatus();
  }
  absl::Status CallLibrary(const LibraryCall& /*call*/) override { return absl::OkStatus(); }
  absl::StatusOr<bool> Idle() override { return true; }
  absl::Status BeginCapture() override { return OnlyCounts(); }
  absl::StatusOr<std::unique_ptr<CapturedGraph>> EndCapture() override { return OnlyCounts(); }
  absl::Status Replay(const CapturedGraph& /*recording*/) override { return OnlyCounts(); }
};

class CountingDevice final : public Device {
 public:
  explicit CountingDevice(int64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  bool only_counts() const override { return true; }
  // So the memory that the libraries' kernels need is counted.
  bool IsHopper() const override { return true; }

  absl::StatusOr<MemoryInfo> Memory() override {
    return MemoryInfo{memory_bytes_, memory_bytes_ - kContextBytes - *allocated_};
  }

  // The host never reads device memory, so an address that no other buffer has is all it needs.
  absl::StatusOr<Buffer> Allocate(size_t bytes) override {
    const auto size = static_cast<int64_t>(bytes);
    *allocated_ += size;
    const uintptr_t address = next_address_.fetch_add(RoundUp(bytes, kAlignment));
    return Buffer(reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
                  [allocated = allocated_, size](void* /*data*/) { *allocated -= size; });
  }

  absl::StatusOr<Buffer> AllocatePinned(size_t bytes) override {
    void* data = std::calloc(bytes, 1);
    if (data == nullptr) return absl::ResourceExhaustedError("out of host memory");
    return Buffer(data, [](void* owned) { std::free(owned); });
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(bool /*urgent*/) override {
    return std::make_unique<IdleStream>();
  }

  absl::StatusOr<KernelInfo> FindKernel(std::string_view /*name*/) override {
    return KernelInfo{.resident_blocks = kMultiprocessors * kBlocksPerMultiprocessor};
  }

  absl::StatusOr<std::vector<GemmAlgorithm>> SuggestGemms(const GemmProblem& /*problem*/,
                                                          bool /*unsplit*/) override {
    return std::vector<GemmAlgorithm>();
  }
  bool Supports(const GemmProblem& /*problem*/, const GemmAlgorithm& /*algorithm*/) override {
    return false;
  }

  absl::StatusOr<std::string> NewUniqueId() override { return OnlyCounts(); }
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& /*unique_id*/,
                                                        int /*rank*/, int /*size*/) override {
    return OnlyCounts();
  }

 private:
  const int64_t memory_bytes_;
  // The buffers share this count, since they may outlive the device.
  const std::shared_ptr<std::atomic<int64_t>> allocated_ = std::make_shared<std::atomic<int64_t>>();
  std::atomic<uintptr_t> next_address_ = kAlignment;
};

class CountingRuntime final : public Runtime {
 public:
  explicit CountingRuntime(int64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  Versions versions() const override { return {}; }

  absl::StatusOr<std::vector<GpuInfo>> ListGpus() override {
    return std::vector<GpuInfo>{{"counting GPU", kCapability, kMultiprocessors, memory_bytes_}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(int /*ordinal*/) override {
    return std::make_unique<CountingDevice>(memory_bytes_);
  }

 private:
  const int64_t memory_bytes_;
};

}  // namespace

std::unique_ptr<Runtime> MakeCountingRuntime(int64_t memory_bytes) {
  return std::make_unique<CountingRuntime>(memory_bytes);
}

}  // namespace shardwell::cuda

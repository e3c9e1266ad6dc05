// The seam between the CUDA backend and NVIDIA's libraries: thin calls into the runtime, cuBLASLt
// and NCCL, and the kernels by name. native/ implements it for a GPU, and emulator/ for tests. Each
// is a shared library, so the binary needs no CUDA of its own. All decisions are made above it.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/dtype.h"
#include "kernels/buffer.h"

namespace shardwell::cuda {

// Raise with any change to this file or to a kernel's arguments.
inline constexpr int kRuntimeRevision = 4;

struct KernelInfo {
  const void* function = nullptr;
  int threads = 0;
  int shared_bytes = 0;
  size_t params_bytes = 0;
  int resident_blocks = 0;  // That the whole GPU holds at once.
};

// `rows` runs of `bytes` each, between any two kinds of memory.
struct Rectangle {
  void* to = nullptr;
  size_t to_pitch = 0;
  const void* from = nullptr;
  size_t from_pitch = 0;
  size_t bytes = 0;
  size_t rows = 1;
};

// out [rows, outputs] = in [rows, inputs] * transpose(weights [outputs, inputs]) + bias, summed in
// fp32. All but `out` are dense, and their rows are aligned to kGemmAlignment.
struct GemmProblem {
  int rows = 0;
  int outputs = 0;
  int inputs = 0;
  size_t out_stride = 0;
  DType dtype = DType::kBF16;
  DType out_dtype = DType::kBF16;
  bool has_bias = false;  // Of out_dtype.

  GemmProblem WithRows(int count) const {
    GemmProblem problem = *this;
    problem.rows = count;
    return problem;
  }
  std::string Describe() const {
    return absl::StrCat(rows, " rows by ", outputs, " x ", inputs, " weights");
  }

  friend auto operator<=>(const GemmProblem&, const GemmProblem&) = default;
};

inline constexpr int kGemmAlignment = 128;
inline constexpr size_t kGemmWorkspaceBytes = size_t{32} << 20;

using GemmAlgorithm = std::array<uint64_t, 8>;

struct GemmOperands {
  const void* weights = nullptr;
  const void* bias = nullptr;
  const void* in = nullptr;
  void* out = nullptr;
  void* workspace = nullptr;
};

class Recording {
 public:
  virtual ~Recording() = default;
};

// Work runs in order, some time after it is queued. One thread at a time uses a stream.
class Stream {
 public:
  virtual ~Stream() = default;

  // Host memory stays in use until the stream is idle.
  virtual absl::Status Copy(const Rectangle& rectangle) = 0;
  // Copies `params`. With `early`, the kernel's start-up may overlap the one before it.
  virtual absl::Status Launch(const KernelInfo& kernel, int blocks, const void* params,
                              bool early) = 0;
  virtual absl::Status Gemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                            const GemmOperands& operands) = 0;

  // Never blocks.
  virtual absl::StatusOr<bool> Idle() = 0;

  // Between the two, work is recorded and not run, and this thread may not allocate, free or wait.
  virtual absl::Status BeginCapture() = 0;
  virtual absl::StatusOr<std::unique_ptr<Recording>> EndCapture() = 0;
  virtual absl::Status Replay(const Recording& recording) = 0;
};

enum class CollectiveKind : uint8_t {
  kAllReduce,  // The order of the sum may vary with the count.
  kAllGather,
  kAllToAll,  // Part r of `from` goes to rank r.
};

struct CollectiveCall {
  CollectiveKind kind;
  const void* from;
  void* to;
  size_t count;  // Of one rank's part.
  DType dtype;
};

// A non-blocking NCCL communicator. No two calls may overlap.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Whether it has joined, and the last call has been queued. Until then nothing may be started,
  // and nothing else queued on that call's stream.
  virtual absl::StatusOr<bool> Settled() = 0;
  virtual absl::Status Start(const CollectiveCall& call, Stream& stream) = 0;

  // The last call, and a required one. Ends its kernels at once, with their results undefined, but
  // returns only when every recording of them has been destroyed.
  virtual void Abort() = 0;
};

struct MemoryInfo {
  int64_t total = 0;
  int64_t free = 0;
};

inline absl::Status OutOfGpuMemory(size_t wanted, const MemoryInfo& memory) {
  return absl::ResourceExhaustedError(absl::StrCat("out of GPU memory: ", (wanted >> 20) + 1,
                                                   " MiB more are needed, and ", memory.free >> 20,
                                                   " of ", memory.total >> 20, " MiB are free"));
}

// One GPU. Thread-safe. It outlives its streams and communicators.
class Device {
 public:
  virtual ~Device() = default;

  virtual absl::StatusOr<MemoryInfo> Memory() = 0;
  // Zeroed when it returns. Freeing either kind waits for all the GPU's work.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // Host memory that kernels can read too.
  virtual absl::StatusOr<Buffer> AllocatePinned(size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(bool urgent) = 0;
  virtual absl::StatusOr<KernelInfo> FindKernel(std::string_view name) = 0;

  // Best first. With `unsplit`, only those that do not split the sum over blocks.
  virtual absl::StatusOr<std::vector<GemmAlgorithm>> SuggestGemms(const GemmProblem& problem,
                                                                  bool unsplit) = 0;
  virtual bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) = 0;

  virtual absl::StatusOr<std::string> NewUniqueId() = 0;
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id,
                                                                int rank, int size) = 0;
};

struct GpuInfo {
  std::string name;
  int capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
};

// Each as its library reports it, such as 13000.
struct Versions {
  int driver = 0;
  int runtime = 0;
  int cublas = 0;
  int nccl = 0;
};

// Thread-safe.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Versions versions() const = 0;
  // Those that CUDA_VISIBLE_DEVICES leaves. Takes no memory on any.
  virtual absl::StatusOr<std::vector<GpuInfo>> ListGpus() = 0;
  virtual absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) = 0;
};

}  // namespace shardwell::cuda

// What such a library exports. Returns null if it was built for another revision.
extern "C" __attribute__((visibility("default"))) shardwell::cuda::Runtime* ShardwellCudaRuntime(
    int revision);

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_

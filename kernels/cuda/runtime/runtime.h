// The interface between the CUDA backend and NVIDIA's libraries: thin calls into the CUDA runtime,
// cuBLASLt, NCCL, FlashInfer and CUTLASS, and a lookup of our kernels by name. native/ implements
// it for a GPU, and emulator/ for tests. Each of these is a shared library, so the program itself
// does not link to CUDA. A third, in counting_runtime.h, only counts memory. The implementations
// make no decisions; the backend makes them all.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/dtype.h"
#include "kernels/buffer.h"
#include "kernels/cuda/runtime/library_calls.h"

namespace shardwell::cuda {

// The program loads only a library of its own revision. Raise it with any change to this interface
// or to a kernel's arguments.
inline constexpr int kRuntimeRevision = 7;

// Describes a loaded kernel, and how to launch it.
struct KernelInfo {
  const void* function = nullptr;
  int threads = 0;          // The number of threads in each thread block.
  int shared_bytes = 0;     // The shared memory of each thread block.
  size_t params_bytes = 0;  // The size of the kernel's one argument, its params struct.
  int resident_blocks = 0;  // The number of thread blocks that the whole GPU holds at once.
};

// Describes a copy of `rows` rows of `bytes` each, between any two kinds of memory. A pitch is the
// distance in bytes from one row to the next.
struct StridedCopy {
  void* to = nullptr;
  size_t to_pitch = 0;
  const void* from = nullptr;
  size_t from_pitch = 0;
  size_t bytes = 0;
  size_t rows = 1;
};

// Says which values of an FP8 product share a float32 scale. Arrays of scales are aligned to 16
// bytes.
enum class GemmScaling : uint8_t {
  kNone,
  // Each output of the weights has a scale, and so has each row of `in`.
  kRows,
  // The weights' scales are [outputs / kScaleBlock][BlockScaleStride], and those of `in` are
  // [inputs / kScaleBlock][rows]. The inputs are whole blocks, and the rows are a multiple of
  // kBlockScaledRows.
  kBlocks,
};

inline constexpr int kBlockScaledRows = 4;
constexpr int BlockScaleStride(int inputs) { return (inputs / kScaleBlock + 3) / 4 * 4; }

// Describes a matrix product, which is summed in fp32:
//
// out [rows, outputs] = in [rows, inputs] * transpose(weights [outputs, inputs]) + bias
//
// The rows of `in` and `weights` are contiguous, and those of `out` are `out_stride` elements
// apart. All rows are aligned to kGemmAlignment bytes, or half that in FP8.
struct GemmProblem {
  int rows = 0;
  int outputs = 0;
  int inputs = 0;
  size_t out_stride = 0;
  DType dtype = DType::kBF16;
  DType out_dtype = DType::kBF16;
  bool has_bias = false;  // The bias has the type `out_dtype`.
  // A product has scales exactly if `dtype` is FP8, for which Device::IsHopper must hold.
  GemmScaling scaling = GemmScaling::kNone;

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

// The bytes of a cublasLtMatmulAlgo_t, which only the runtime library interprets.
using GemmAlgorithm = std::array<uint64_t, 8>;

// The device memory of a GemmProblem. `workspace` has kGemmWorkspaceBytes.
struct GemmOperands {
  const void* weights = nullptr;
  const void* bias = nullptr;
  const void* in = nullptr;
  void* out = nullptr;
  void* workspace = nullptr;
  const float* weight_scales = nullptr;
  const float* in_scales = nullptr;
};

using LibraryCall = std::variant<PrefillCall, MlaCall, GroupedGemmCall>;

// A captured CUDA graph, which Stream::Replay launches.
class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;
};

// A CUDA stream. Its work runs in order, some time after it is queued. One thread at a time may use
// a stream.
class Stream {
 public:
  virtual ~Stream() = default;

  // Queues a copy. Any host memory that it names stays in use until the stream is idle.
  virtual absl::Status Copy(const StridedCopy& rectangle) = 0;
  // Queues a kernel of `blocks` thread blocks. `params` is copied before the call returns. With
  // `early`, the kernel may start while the one before it still runs, which CUDA calls a
  // programmatic dependent launch.
  virtual absl::Status Launch(const KernelInfo& kernel, int blocks, const void* params,
                              bool early) = 0;
  // Queues a cuBLASLt product. The device must support `algorithm` for `problem`.
  virtual absl::Status Gemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                            const GemmOperands& operands) = 0;
  // Queues a kernel of FlashInfer or CUTLASS. Device::IsHopper must hold.
  virtual absl::Status CallLibrary(const LibraryCall& call) = 0;

  // Returns whether all queued work has finished, or the error that some of it caused. Never
  // blocks.
  virtual absl::StatusOr<bool> Idle() = 0;

  // Between BeginCapture and EndCapture, work is recorded in a graph instead of being run, and this
  // thread may not allocate, free or wait.
  virtual absl::Status BeginCapture() = 0;
  virtual absl::StatusOr<std::unique_ptr<CapturedGraph>> EndCapture() = 0;
  // Queues the work of a captured graph.
  virtual absl::Status Replay(const CapturedGraph& recording) = 0;
};

enum class CollectiveKind : uint8_t {
  kAllReduce,  // The order of the sum may vary with the count.
  kAllGather,
  kAllToAll,  // Part r of `from` goes to rank r.
};

// The arguments of one collective operation. `from` and `to` are in device memory.
struct CollectiveCall {
  CollectiveKind kind;
  const void* from;
  void* to;
  size_t count;  // The number of elements in one rank's part.
  DType dtype;
};

// A non-blocking NCCL communicator. No two calls may overlap.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Returns whether the communicator has joined its group, and NCCL has put the last call on its
  // stream. Until then no call may be started, and nothing else may be queued on that stream.
  virtual absl::StatusOr<bool> Settled() = 0;
  // Asks NCCL to queue `call` on `stream`. Settled says when it has done so.
  virtual absl::Status Start(const CollectiveCall& call, Stream& stream) = 0;

  // Asks NCCL to register a whole buffer of Device::AllocateSymmetric, until the abort. All ranks
  // must make the same calls, and Settled says when they have.
  virtual absl::Status Register(void* memory, size_t bytes) = 0;
  // Ends the communicator's kernels at once, and leaves their results undefined. It returns only
  // when every graph that captured them has been destroyed. It must be called before the
  // communicator is destroyed, and no other call may follow it.
  virtual void Abort() = 0;
};

// A GPU's memory, in bytes.
struct MemoryInfo {
  int64_t total = 0;
  int64_t free = 0;
};

// Returns the error for a failed allocation of `wanted` bytes.
inline absl::Status OutOfGpuMemory(size_t wanted, const MemoryInfo& memory) {
  return absl::ResourceExhaustedError(absl::StrCat("out of GPU memory: ", (wanted >> 20) + 1,
                                                   " MiB more are needed, and ", memory.free >> 20,
                                                   " of ", memory.total >> 20, " MiB are free"));
}

// One GPU. It is thread-safe, and must outlive its streams and communicators.
class Device {
 public:
  virtual ~Device() = default;

  // Returns whether the device only counts memory. It then has no kernels and keeps no data, so
  // weights need not be read for it.
  virtual bool only_counts() const { return false; }

  // Returns whether the GPU has compute capability 9.0, the only one that runs the kernels of
  // library_calls.h and cuBLASLt's scaled FP8 products.
  virtual bool IsHopper() const = 0;

  virtual absl::StatusOr<MemoryInfo> Memory() = 0;
  // Allocates device memory, which is zeroed by the time that the call returns. Freeing it waits
  // for all of the GPU's work.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // Works likewise, for memory that NCCL can map into the other ranks' GPUs.
  virtual absl::StatusOr<Buffer> AllocateSymmetric(size_t bytes) { return Allocate(bytes); }
  // Allocates host memory that kernels can read too. Freeing it also waits for all of the GPU's
  // work.
  virtual absl::StatusOr<Buffer> AllocatePinned(size_t bytes) = 0;

  // Creates a stream, with the highest priority if it is `urgent` and otherwise with the lowest.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(bool urgent) = 0;
  // Loads the kernel that has this name in kernel_table.h's table.
  virtual absl::StatusOr<KernelInfo> FindKernel(std::string_view name) = 0;

  // Returns cuBLASLt's algorithms for `problem`, best first. With `unsplit`, it returns only those
  // that do not split the sum over thread blocks (split-K).
  virtual absl::StatusOr<std::vector<GemmAlgorithm>> SuggestGemms(const GemmProblem& problem,
                                                                  bool unsplit) = 0;
  // Returns whether `algorithm`, which may have been suggested for another problem, can run this
  // one.
  virtual bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) = 0;

  // Returns a new NCCL unique id. One rank makes it, and all ranks of the group pass it to Connect.
  virtual absl::StatusOr<std::string> NewUniqueId() = 0;
  // Starts to join a group of `size` ranks. Communicator::Settled says when that is done.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id,
                                                                int rank, int size) = 0;
};

struct GpuInfo {
  std::string name;
  int capability = 0;  // The compute capability, such as 90 for sm_90.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
};

// The versions of NVIDIA's software, each as its library reports it, such as 13000 for CUDA 13.0.
struct Versions {
  int driver = 0;
  int runtime = 0;
  int cublas = 0;
  int nccl = 0;
};

// The entry point of a runtime library, through which GPUs are listed and opened. It is
// thread-safe.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Versions versions() const = 0;
  // Lists the GPUs that CUDA_VISIBLE_DEVICES leaves visible, without taking memory on any of them.
  virtual absl::StatusOr<std::vector<GpuInfo>> ListGpus() = 0;
  // Opens the GPU that has this index in the result of ListGpus.
  virtual absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) = 0;
};

}  // namespace shardwell::cuda

// The one function that a runtime library exports. Returns null if the library was built for
// another `revision`. The library owns the result, which lives as long as the process.
extern "C" __attribute__((visibility("default"))) shardwell::cuda::Runtime* ShardwellCudaRuntime(
    int revision);

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_RUNTIME_H_

// The declarations that the files of the emulated runtime share. The emulator is only for tests.
//
// Queued work runs only when the host asks whether its stream is idle, frees memory or destroys the
// stream, so host code that fails to wait reads stale data. Device memory is unreadable at all
// other times, unless a stream waits for other ranks.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda::emulator {

// Returns the mutex that guards all emulated GPUs of the process, their streams and their memory.
absl::Mutex& GlobalMutex();

// The number is low enough that a thread block gets several work items even in a small test, and
// high enough that the attention planner splits work.
inline constexpr int kMultiprocessors = 10;

// Returns whether the GPUs pose as Hopper, which SHARDWELL_EMULATOR_HOPPER=1 asks for. Otherwise
// they lack the libraries' kernels, so that tests cover our own.
bool PosesAsHopper();

// Returns the integer in the environment variable `name`, or `default_value` if that is not set.
int64_t IntFromEnvironment(const char* name, int64_t default_value);

// Allocates zeroed device memory, or pinned host memory, which is followed by a guard page that
// faults when touched. Freeing it first runs all queued work, and then calls `on_free`, if given.
Buffer AllocateMemory(size_t bytes, bool pinned, const std::function<void()>& on_free);
// Allows or forbids all access to device memory. Pinned memory is always accessible.
void SetDeviceMemoryReadable(bool readable) ABSL_EXCLUSIVE_LOCKS_REQUIRED(GlobalMutex());
// Returns whether `address` is in ordinary host memory, on which a GPU would fault.
bool IsPageableHostMemory(const void* address) ABSL_EXCLUSIVE_LOCKS_REQUIRED(GlobalMutex());

// One queued operation. It returns true when it is done, and false if it waits for other ranks and
// must be called again.
using Work = std::function<absl::StatusOr<bool>()>;

// Creates a stream. Only the streams that move KV pages are `urgent`, so a test can stall just
// those.
std::unique_ptr<Stream> CreateStream(bool urgent);
// Queues `work` on a stream from CreateStream. If the stream is capturing, the graph holds
// `keep_alive` until it is destroyed.
void Enqueue(Stream& stream, Work work, std::shared_ptr<void> keep_alive = nullptr);
// Runs the queued work of every stream, as far as it can go.
void RunAllStreams() ABSL_EXCLUSIVE_LOCKS_REQUIRED(GlobalMutex());
// Returns whether this thread is between a BeginCapture and its EndCapture.
bool IsThisThreadCapturing();

// These three functions stand in for cuBLASLt. Like it, SuggestGemms prefers other orders of
// summation for a product of few rows, and not all of those orders are split sums.
std::vector<GemmAlgorithm> SuggestGemms(const GemmProblem& problem, bool unsplit);
bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm);
absl::Status RunGemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                     const GemmOperands& operands);

// These stand in for FlashInfer's and CUTLASS's kernels, with plain loops over the same arguments.
// They read all that the kernels read, and have the faults that library_calls.h describes. They
// fail where the kernels would fault or hang.
absl::Status RunLibraryKernel(const PrefillCall& call);
absl::Status RunLibraryKernel(const MlaCall& call);
absl::Status RunLibraryKernel(const GroupedGemmCall& call);

// Returns `count` elements of `data` as floats, starting at index `first`.
std::vector<float> ReadAsFloats(const void* data, size_t first, size_t count, DType dtype);
// Fails unless each of `pointers` is a multiple of `alignment`, and is not in pageable host memory.
absl::Status CheckOperands(std::initializer_list<const void*> pointers, size_t alignment);

// Returns the release of NCCL that the emulator stands in for, which SHARDWELL_EMULATOR_NCCL sets.
int NcclVersion();

// These two functions stand in for NCCL, between threads or processes of one host. As in NCCL, the
// all-reduce rounds after each term, in an order that varies with the count, and a lost peer raises
// no error. Also as in NCCL, Connect waits for the peers under NCCL_COMM_BLOCKING=1, and the NCCL
// variables are logged under NCCL_DEBUG=INFO.
std::string NewUniqueId();
absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id, int rank,
                                                      int size);

}  // namespace shardwell::cuda::emulator

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_

// What the parts of the emulated runtime share. It exists for tests, and serves no one.
//
// Queued work runs only when the host asks whether its stream is idle, so host code that fails to
// wait reads stale data. Device memory is unreadable at all other times.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda::emulator {

// Guards all emulated GPUs of the process, their streams and their memory.
absl::Mutex& Lock();

// A whole number from the environment.
int64_t Setting(const char* name, int64_t otherwise);

// Each is followed by a page that cannot be touched. Freeing one first runs all queued work.
Buffer AllocateMemory(size_t bytes, bool pinned, const std::function<void()>& on_free);
void SetDeviceMemoryReadable(bool readable) ABSL_EXCLUSIVE_LOCKS_REQUIRED(Lock());
// Whether a GPU would fault on an address that the host can read.
bool IsPageableHostMemory(const void* address) ABSL_EXCLUSIVE_LOCKS_REQUIRED(Lock());

// Returns false to be called again, once its peers have got further.
using Work = std::function<absl::StatusOr<bool>()>;

// Only the streams that move pages are `urgent`.
std::unique_ptr<Stream> CreateStream(bool urgent);
// A recording of the work keeps `token`.
void Enqueue(Stream& stream, Work work, std::shared_ptr<void> token = nullptr);
void RunAllStreams() ABSL_EXCLUSIVE_LOCKS_REQUIRED(Lock());
bool ThisThreadCaptures();

// Like cuBLASLt, it prefers other orders of summation for few rows, not all of them splits.
std::vector<GemmAlgorithm> SuggestGemms(const GemmProblem& problem, bool unsplit);
bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm);
absl::Status RunGemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                     const GemmOperands& operands);

// Between threads or processes of one host. Like NCCL's, its all-reduce rounds after each term, in
// an order that varies with the count, and a lost peer raises no error. Also like NCCL, it waits
// for its peers under NCCL_COMM_BLOCKING=1, and lists its variables under NCCL_DEBUG=INFO.
std::string NewUniqueId();
absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id, int rank,
                                                      int size);

}  // namespace shardwell::cuda::emulator

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_EMULATOR_H_

// The Queue on which the CUDA backend runs its work, and helpers for launching kernels and waiting
// for them.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_QUEUE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_QUEUE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "base/status.h"
#include "kernels/cuda/runtime/params.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// A loaded kernel whose argument is a `Params`, so that the compiler checks each launch.
template <typename Params>
struct Kernel {
  KernelInfo info;

  // Looks up the kernel named `Params::kName` plus `variant`. This also loads it, so that no later
  // launch has to.
  absl::Status Find(Device& device, std::string_view variant = "") {
    const std::string name = absl::StrCat(Params::kName, variant);
    ASSIGN_OR_RETURN(info, device.FindKernel(name));
    if (info.params_bytes == sizeof(Params) || device.only_counts()) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("kernel ", name, " is of another build"));
  }
};

// Returns the suffix that names a kernel's variant for `dtype`, such as "/bfloat16".
inline std::string VariantOf(DType dtype) { return absl::StrCat("/", DTypeName(dtype)); }

// Returns the number of thread blocks, of kPlainThreads each, that hold this many threads.
inline int BlocksFor(int64_t threads) {
  return static_cast<int>(CeilDiv<int64_t>(threads, kPlainThreads));
}

// Returns the number of thread blocks that give a thread to every kOctet elements of each row.
inline int BlocksForOctets(const View& view) {
  return BlocksFor(int64_t{view.rows} * CeilDiv(view.cols, kOctet));
}

// Calls `done` until it returns true or an error. It spins for the first `spin`, and then sleeps
// briefly between calls.
absl::Status Poll(absl::Duration spin, absl::FunctionRef<absl::StatusOr<bool>()> done);

// Waits until `stream` is idle. It has no deadline, so use it only for a stream that just copies,
// and so waits for no peer.
absl::Status AwaitTransfers(Stream& stream);

// The state that a queue shares with the watchdog thread of its collective (see
// GuardedCommunicator). It is thread-safe.
class Watch {
 public:
  // Records a failure, unless one is recorded already.
  void Fail(absl::Status why);
  absl::Status failure() const;
  // Waits at most `timeout` for a failure, and returns whether there is one.
  bool AwaitFailure(absl::Duration timeout) const;

  // The Unix time, in nanoseconds, at which the oldest work that has not been awaited was queued.
  // It is zero if there is no such work.
  std::atomic<int64_t> busy_since = 0;

 private:
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

// The stream that a backend computes on. It gathers small uploads into one kernel launch, and keeps
// the first error for Await to return. It waits by polling, and never inside the driver, where a
// lost peer would block it for ever. One thread at a time may use a queue.
class Queue {
 public:
  // `device` must outlive the queue.
  static absl::StatusOr<std::unique_ptr<Queue>> Create(Device& device);

  Device& device() { return device_; }
  // Sets the fast paths that work on this queue may take. A new queue has none.
  void set_features(GpuFeatures features) {
    features_ = features;
    chosen_ = {};
  }
  bool uses(GpuFeature feature) const { return features_.Has(feature); }
  // Sets whether only batch-invariant candidates may run (see candidate.h). By default any may.
  void set_deterministic(bool deterministic) { deterministic_ = deterministic; }
  bool deterministic() const { return deterministic_; }
  // These record and return the fast paths whose candidates have run since set_features.
  void RecordChosen(GpuFeature feature) { chosen_ = chosen_.With({feature}); }
  GpuFeatures chosen() const { return chosen_; }
  // Returns the stream, for the caller to queue work on. It first launches any pending uploads, so
  // that they come before that work.
  Stream& stream();

  // Keeps `status` if it is the queue's first error. The error is permanent, because it has most
  // likely broken the GPU's context.
  void RecordError(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

  // Queues `kernel` with `blocks` thread blocks. It does nothing if the queue has failed.
  template <typename Params>
  void Launch(const Kernel<Params>& kernel, int blocks, const Params& params) {
    if (blocks == 0 || !status_.ok()) return;
    RecordError(
        stream().Launch(kernel.info, blocks, &params, uses(GpuFeature::kOverlappedLaunches)));
  }

  // Queues a kernel of FlashInfer or CUTLASS. It does nothing if the queue has failed.
  absl::Status CallLibrary(const LibraryCall& call) {
    return status_.ok() ? stream().CallLibrary(call) : absl::OkStatus();
  }

  // Queues a copy of rows within device memory.
  void CopyRows(const CopyRowsParams& params) {
    Launch(copy_rows_, BlocksFor(int64_t{params.moves.count} * params.words), params);
  }

  // Queues a copy to the device. `host` may be reused as soon as the call returns.
  void Upload(const void* host, void* device, size_t bytes);
  // Copies to the host after all queued work, and waits for the copy.
  absl::Status Download(const void* device, void* host, size_t bytes);
  // Waits for all queued work. It fails if the queue or its watch has failed, or if `deadline`
  // passes.
  absl::Status Await(absl::Time deadline = absl::InfiniteFuture());

  // Records the work that `pass` queues as a CUDA graph, without running it. `pass` may not upload,
  // allocate or wait. A failed capture leaves the queue usable.
  absl::StatusOr<std::unique_ptr<CapturedGraph>> Capture(absl::FunctionRef<absl::Status()> pass);
  bool capturing() const { return capturing_; }
  // Queues a captured graph. It does nothing if the queue or its watch has failed.
  void Replay(const CapturedGraph& recording);

  // Sets the watch whose failure ends every wait. Null removes it.
  void set_watch(std::shared_ptr<Watch> watch) { watch_ = std::move(watch); }

 private:
  explicit Queue(Device& device) : device_(device) {}

  // Reserves `bytes` of the staging buffer until the next Await. If the buffer is full, it first
  // waits for the queued work.
  absl::StatusOr<std::byte*> Stage(size_t bytes);

  Device& device_;
  GpuFeatures features_;
  GpuFeatures chosen_;
  bool deterministic_ = false;
  std::unique_ptr<Stream> stream_;
  Kernel<UploadParams> upload_;
  Kernel<CopyRowsParams> copy_rows_;
  // Pinned host memory, which holds the staged bytes and then the tables of UploadPieces that the
  // upload kernel reads. The two counts say how much of each part is in use.
  Buffer staging_;
  size_t staged_bytes_ = 0;
  size_t staged_pieces_ = 0;
  std::vector<UploadPiece> pieces_;  // These are staged, but not yet launched.
  bool capturing_ = false;
  absl::Status status_;
  std::shared_ptr<Watch> watch_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_QUEUE_H_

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

template <typename Params>
struct Kernel {
  KernelInfo info;

  // Also loads it, so that no later launch has to.
  absl::Status Find(Device& device, std::string_view variant = "") {
    const std::string name = absl::StrCat(Params::kName, variant);
    ASSIGN_OR_RETURN(info, device.FindKernel(name));
    if (info.params_bytes == sizeof(Params)) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("kernel ", name, " is of another build"));
  }
};

inline std::string VariantOf(DType dtype) { return absl::StrCat("/", DTypeName(dtype)); }

// The blocks of a plain kernel that wants this many threads.
inline int BlocksFor(int64_t threads) {
  return static_cast<int>(CeilDiv<int64_t>(threads, kPlainThreads));
}

inline int BlocksForOctets(const View& view) {
  return BlocksFor(int64_t{view.rows} * CeilDiv(view.cols, kOctet));
}

// Calls `done` until it is true or fails: in a spin at first, and then with naps.
absl::Status Poll(absl::Duration spin, absl::FunctionRef<absl::StatusOr<bool>()> done);

// For a stream that only copies, and so waits for no peer.
absl::Status AwaitTransfers(Stream& stream);

// What a queue shares with the thread that watches its collective. Thread-safe.
class Watch {
 public:
  // The first reason stays.
  void Fail(absl::Status why);
  absl::Status failure() const;
  // Returns whether it has failed.
  bool AwaitFailure(absl::Duration timeout) const;

  // When the oldest work that has not been awaited was queued, in nanoseconds; 0 for none.
  std::atomic<int64_t> busy_since = 0;

 private:
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

// The stream that a backend computes on. It gathers small uploads into one launch, keeps the first
// error for Await, and never waits inside the driver, where a lost peer would hold it for ever.
class Queue {
 public:
  static absl::StatusOr<std::unique_ptr<Queue>> Create(Device& device);

  Device& device() { return device_; }
  // The fast paths that work on this queue may take. There are none at first.
  void set_features(GpuFeatures features) { features_ = features; }
  bool uses(GpuFeature feature) const { return features_.Has(feature); }
  // To queue work on. Earlier uploads come first.
  Stream& stream();

  // An error here is for good: it has most likely broken the GPU's context.
  void Note(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

  template <typename Params>
  void Launch(const Kernel<Params>& kernel, int blocks, const Params& params) {
    if (blocks == 0 || !status_.ok()) return;
    Note(stream().Launch(kernel.info, blocks, &params, uses(GpuFeature::kOverlappedLaunches)));
  }

  void CopyRows(const CopyRowsParams& params) {
    Launch(copy_rows_, BlocksFor(int64_t{params.moves.count} * params.words), params);
  }

  void Upload(const void* host, void* device, size_t bytes);
  absl::Status Download(const void* device, void* host, size_t bytes);
  absl::Status Await(absl::Time deadline = absl::InfiniteFuture());

  absl::StatusOr<std::unique_ptr<Recording>> Capture(absl::FunctionRef<absl::Status()> pass);
  bool capturing() const { return capturing_; }
  void Replay(const Recording& recording);

  // While it is set, its failure ends every wait.
  void set_watch(std::shared_ptr<Watch> watch) { watch_ = std::move(watch); }

 private:
  explicit Queue(Device& device) : device_(device) {}

  // Room for `bytes` in the pinned memory, until the next Await.
  absl::StatusOr<std::byte*> Stage(size_t bytes);

  Device& device_;
  GpuFeatures features_;
  std::unique_ptr<Stream> stream_;
  Kernel<UploadParams> upload_;
  Kernel<CopyRowsParams> copy_rows_;
  Buffer staging_;  // Bytes, and then pieces.
  size_t staged_bytes_ = 0;
  size_t staged_pieces_ = 0;
  std::vector<UploadPiece> pieces_;  // Not launched yet.
  bool capturing_ = false;
  absl::Status status_;
  std::shared_ptr<Watch> watch_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_QUEUE_H_

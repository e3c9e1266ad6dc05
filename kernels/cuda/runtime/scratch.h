// Device memory for the temporary results of an operation whose largest size is not known ahead.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_SCRATCH_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_SCRATCH_H_

#include <cstddef>
#include <vector>

#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// A buffer that grows on demand. A rank runs its largest step before it measures its memory, so the
// buffer is counted, and never grows while the rank serves. `queue` must outlive it.
class Scratch {
 public:
  explicit Scratch(Queue& queue) : queue_(queue) {}

  // Makes the buffer at least this large, which may wait for the GPU and lose the contents. Returns
  // false if it would have to grow during a graph capture, or after an error, which the queue
  // keeps.
  bool Reserve(size_t bytes) {
    if (bytes > bytes_ && (queue_.capturing() || !Grow(bytes))) return false;
    is_in_graph_ |= queue_.capturing();
    return true;
  }

  std::byte* data() const { return static_cast<std::byte*>(buffer_.get()); }

 private:
  bool Grow(size_t bytes) {
    if (!queue_.Await().ok()) return false;
    if (is_in_graph_) kept_for_graphs_.push_back(buffer_);
    is_in_graph_ = false;
    buffer_ = nullptr;
    bytes_ = 0;
    const absl::StatusOr<Buffer> buffer = queue_.device().Allocate(bytes);
    queue_.RecordError(buffer.status());
    if (!buffer.ok()) return false;
    buffer_ = *buffer;
    bytes_ = bytes;
    return true;
  }

  Queue& queue_;
  Buffer buffer_;
  size_t bytes_ = 0;
  bool is_in_graph_ = false;
  std::vector<Buffer> kept_for_graphs_;  // These are smaller buffers, which graphs may still use.
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_SCRATCH_H_

#ifndef SHARDWELL_KERNELS_CUDA_PAGES_PAGE_POOL_H_
#define SHARDWELL_KERNELS_CUDA_PAGES_PAGE_POOL_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/kv_pool.h"

namespace shardwell::cuda {

// The size of the attention kernels that take heads of this size.
int PaddedHeadDim(int head_dim);

// [layer][tensor][page][head][token][dimension]. A layer's pages lie together, so that one pass
// over them needs few TLB entries, and one head's page is one run of whole cache lines.
class PagePool final : public KvPool {
 public:
  static size_t PageBytes(const KvShape& shape);
  static absl::StatusOr<std::unique_ptr<PagePool>> Create(Queue& queue, const KvShape& shape,
                                                          int pages);

  LayerPages Layer(int index) const;

  void CopyPage(uint32_t from, uint32_t to) override;
  absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const override;
  absl::Status Import(std::span<const uint32_t> pages, int skipped, const std::byte* in) override;

 private:
  // Each direction has its own stream, and room for one block in the canonical order.
  struct Lane {
    absl::Mutex mutex;
    Buffer packed;
    std::unique_ptr<Stream> stream;
  };

  PagePool(Queue& queue, const KvShape& shape, int pages);

  // Between the pool and the lane's block.
  absl::Status Move(Lane& lane, std::span<const uint32_t> pages, bool to_pool) const;
  size_t tensors() const { return first_tensors_.back(); }

  Queue& queue_;
  const KvShape shape_;
  const size_t page_elements_;  // In one tensor.
  const size_t tensor_elements_;
  std::vector<size_t> first_tensors_;  // By layer, and then their total.
  Buffer memory_;
  Kernel<MovePagesParams> move_;

  mutable Lane exports_;
  Lane imports_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_PAGES_PAGE_POOL_H_

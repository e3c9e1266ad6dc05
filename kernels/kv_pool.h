// The memory that holds a rank's pages of KV. The coordinator decides which page holds which
// tokens.
#ifndef SHARDWELL_KERNELS_KV_POOL_H_
#define SHARDWELL_KERNELS_KV_POOL_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/dtype.h"
#include "base/types.h"
#include "model/cache_layout.h"

namespace shardwell {

// Describes the KV that one rank keeps for each token, in one cache class.
struct KvShape {
  // The number of KV heads on this rank.
  int heads = 0;
  int head_dim = 0;
  DType dtype = DType::kF16;
  // The layout of each layer of the class.
  std::vector<CacheLayout> layouts;

  // Returns the size of one layer's keys, or of its values, for `tokens` tokens without padding.
  size_t TensorBytes(size_t tokens) const { return tokens * heads * head_dim * SizeOf(dtype); }

  // Returns the size of all layers' KV for `tokens` tokens without padding, as KvPool exports it.
  size_t Bytes(size_t tokens) const {
    size_t tensors = 0;
    for (CacheLayout layout : layouts) tensors += TensorCount(layout);
    return tensors * TensorBytes(tokens);
  }
};

// Holds a rank's pages for one cache class, in a layout that only the backend knows. A page holds
// the KV of kPageTokens tokens in every layer of the class.
//
// Export and Import use the canonical order, which is the same for all backends:
// [layer][tensor][token][head][dimension], with the key tensor before the value tensor. Any thread
// may call them, even while a step runs, on pages that no unfinished operation writes. They return
// when the copy is complete.
class KvPool {
 public:
  virtual ~KvPool() = default;

  // Queues a copy of one page over another. This is an operation of the backend, and follows its
  // rules.
  virtual void CopyPage(uint32_t from, uint32_t to) = 0;

  // Writes the KV of `pages` to the host memory at `out`, in the canonical order.
  virtual absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const = 0;

  // Fills `pages` from the host memory at `in`, which is in the canonical order. Each tensor there
  // starts with `skipped_pages` pages' worth of tokens that are not imported.
  virtual absl::Status Import(std::span<const uint32_t> pages, int skipped_pages,
                              const std::byte* in) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_KV_POOL_H_

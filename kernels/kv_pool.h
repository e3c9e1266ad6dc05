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

// What one rank keeps for each token, in one class of layers.
struct KvShape {
  int heads = 0;
  int head_dim = 0;
  DType dtype = DType::kF16;
  std::vector<CacheLayout> layouts;  // By layer.

  // One tensor of one layer, for `tokens` tokens, in the canonical order.
  size_t TensorBytes(size_t tokens) const { return tokens * heads * head_dim * SizeOf(dtype); }

  size_t Bytes(size_t tokens) const {
    size_t tensors = 0;
    for (CacheLayout layout : layouts) tensors += TensorCount(layout);
    return tensors * TensorBytes(tokens);
  }
};

// The bytes of a rank's pages, in a layout that is the backend's own. A page holds kPageTokens
// tokens in every layer. Any thread may export or import, beside a step, pages that no
// unfinished operation writes; those calls return when they are done.
//
// The canonical order is: layer, tensor (K, then V), token, head, dimension.
class KvPool {
 public:
  virtual ~KvPool() = default;

  // One of the backend's operations.
  virtual void CopyPage(uint32_t from, uint32_t to) = 0;

  // Writes the pages' tokens to host memory, in the canonical order.
  virtual absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const = 0;

  // The reverse. `in` holds `skipped` more pages' tokens, which come before those of `pages`.
  virtual absl::Status Import(std::span<const uint32_t> pages, int skipped,
                              const std::byte* in) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_KV_POOL_H_

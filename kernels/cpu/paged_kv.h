#ifndef SHARDWELL_KERNELS_CPU_PAGED_KV_H_
#define SHARDWELL_KERNELS_CPU_PAGED_KV_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/kv_pool.h"

namespace shardwell::cpu {

// The CPU's pool: [page][layer][head], and for each head a key tile [dimension][token] followed by
// a value tile [token][dimension]. Attention then runs its lanes across tokens for scores, and
// across dimensions for values, with no sums across lanes. A kK layer has only the value tile.
//
// A page lies together, so memory becomes resident only as pages come into use.
class PagedKv final : public KvPool {
 public:
  // The row of a value tile is padded to whole vectors of the widest kind.
  static int PaddedDim(int head_dim) { return RoundUp(head_dim, 16); }
  static size_t PageBytes(const KvShape& shape);

  PagedKv(KvShape shape, Buffer memory);

  void CopyPage(uint32_t from, uint32_t to) override;
  absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const override;
  absl::Status Import(std::span<const uint32_t> pages, int skipped, const std::byte* in) override;

  const KvShape& shape() const { return shape_; }
  int padded_dim() const { return PaddedDim(shape_.head_dim); }
  bool HasKeys(int layer) const { return shape_.layouts[layer] == CacheLayout::kKV; }

  // Tile `tensor` (counted within the layer) of one head.
  template <typename T>
  T* Tile(uint32_t page, int layer, int head, int tensor) const {
    const size_t tile = first_tiles_[layer] + head * TensorCount(shape_.layouts[layer]) + tensor;
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory_.get()) + page * page_bytes_) +
           tile * kPageTokens * padded_dim();
  }

 private:
  // Calls `copy(tile, its tokens in the canonical order, whether it is a key tile)` for every tile.
  template <typename Canonical, typename Copy>
  void Visit(std::span<const uint32_t> pages, int skipped, Canonical* canonical, Copy copy) const;

  const KvShape shape_;
  const size_t page_bytes_;
  const Buffer memory_;
  std::vector<size_t> first_tiles_;  // By layer.
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PAGED_KV_H_

#include "kernels/cpu/paged_kv.h"

#include <cstring>
#include <utility>

namespace shardwell::cpu {

size_t PagedKv::PageBytes(const KvShape& shape) {
  KvShape padded = shape;
  padded.head_dim = PaddedDim(shape.head_dim);
  const size_t bytes = padded.Bytes(kPageTokens);
  // At a stride of a large power of two, one head's pages would all compete for the same cache
  // sets.
  constexpr size_t kAliasingStride = size_t{32} << 10;
  return bytes % kAliasingStride == 0 ? bytes + (size_t{4} << 10) : bytes;
}

PagedKv::PagedKv(KvShape shape, Buffer memory)
    : shape_(std::move(shape)), page_bytes_(PageBytes(shape_)), memory_(std::move(memory)) {
  size_t tiles = 0;
  for (CacheLayout layout : shape_.layouts) {
    first_tiles_.push_back(tiles);
    tiles += size_t{1} * shape_.heads * TensorCount(layout);
  }
}

void PagedKv::CopyPage(uint32_t from, uint32_t to) {
  std::memcpy(Tile<std::byte>(to, 0, 0, 0), Tile<std::byte>(from, 0, 0, 0), page_bytes_);
}

template <typename Bits, typename Canonical, typename Copy>
void PagedKv::Visit(std::span<const uint32_t> pages, int skipped, Canonical* canonical,
                    Copy copy) const {
  const size_t dim = shape_.head_dim;
  for (int layer = 0; layer < shape_.layouts.size(); ++layer) {
    for (int tensor = 0; tensor < TensorCount(shape_.layouts[layer]); ++tensor) {
      const bool keys = tensor == 0 && HasKeys(layer);
      const size_t token_stride = keys ? 1 : padded_dim();
      const size_t dim_stride = keys ? kPageTokens : 1;
      canonical += skipped * shape_.TensorBytes(kPageTokens);
      for (uint32_t page : pages) {
        for (size_t token = 0; token < kPageTokens; ++token) {
          for (int head = 0; head < shape_.heads; ++head, canonical += dim * sizeof(Bits)) {
            Bits* stored = Tile<Bits>(page, layer, head, tensor) + token * token_stride;
            for (size_t d = 0; d < dim; ++d) {
              copy(stored[d * dim_stride], canonical + d * sizeof(Bits));
            }
          }
        }
      }
    }
  }
}

absl::Status PagedKv::Export(std::span<const uint32_t> pages, std::byte* out) const {
  const auto copy = [](auto& stored, std::byte* to) { std::memcpy(to, &stored, sizeof(stored)); };
  shape_.dtype == DType::kF32 ? Visit<uint32_t>(pages, 0, out, copy)
                              : Visit<uint16_t>(pages, 0, out, copy);
  return absl::OkStatus();
}

absl::Status PagedKv::Import(std::span<const uint32_t> pages, int skipped, const std::byte* in) {
  const auto copy = [](auto& stored, const std::byte* from) {
    std::memcpy(&stored, from, sizeof(stored));
  };
  shape_.dtype == DType::kF32 ? Visit<uint32_t>(pages, skipped, in, copy)
                              : Visit<uint16_t>(pages, skipped, in, copy);
  return absl::OkStatus();
}

}  // namespace shardwell::cpu

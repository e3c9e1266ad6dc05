#include "kernels/cpu/paged_kv.h"

#include <cstring>
#include <utility>

namespace shardwell::cpu {
namespace {

// Rows that lie `stride` bytes apart.
template <typename Byte>
struct Grid {
  Byte* data;
  size_t stride;

  Byte* At(size_t row, size_t byte) const { return data + row * stride + byte; }
};
using From = Grid<const std::byte>;
using To = Grid<std::byte>;

void CopyTokens(From from, To to, size_t bytes) {
  for (int token = 0; token < kPageTokens; ++token) {
    std::memcpy(to.At(token, 0), from.At(token, 0), bytes);
  }
}

// Of 16-bit elements. Every CPU has these vectors, and three rounds of interleaving do it.
void TransposeEight(From from, To to) {
  using Row = uint16_t __attribute__((vector_size(16)));
  Row rows[2][8];
#pragma GCC unroll 8
  for (int r = 0; r < 8; ++r) std::memcpy(&rows[0][r], from.At(r, 0), sizeof(Row));
#pragma GCC unroll 12
  for (size_t step = 0; step < 12; ++step) {
    const Row* in = rows[step / 4 % 2] + step % 4;
    Row* out = rows[1 - step / 4 % 2] + 2 * (step % 4);
    out[0] = __builtin_shufflevector(in[0], in[4], 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = __builtin_shufflevector(in[0], in[4], 4, 12, 5, 13, 6, 14, 7, 15);
  }
#pragma GCC unroll 8
  for (int r = 0; r < 8; ++r) std::memcpy(to.At(r, 0), &rows[1][r], sizeof(Row));
}

// `from` has `rows` rows of `columns` elements of `size` bytes.
void Transpose(From from, To to, size_t rows, size_t columns, size_t size) {
  const size_t side = size == 2 && rows % 8 == 0 && columns % 8 == 0 ? 8 : 1;
  for (size_t r = 0; r < rows; r += side) {
    for (size_t c = 0; c < columns; c += side) {
      const From source{from.At(r, c * size), from.stride};
      const To target{to.At(c, r * size), to.stride};
      if (side == 8) {
        TransposeEight(source, target);
      } else {
        size == 4 ? std::memcpy(target.data, source.data, 4)
                  : std::memcpy(target.data, source.data, 2);
      }
    }
  }
}

}  // namespace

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

template <typename Canonical, typename Copy>
void PagedKv::Visit(std::span<const uint32_t> pages, int skipped, Canonical* canonical,
                    Copy copy) const {
  const size_t size = SizeOf(shape_.dtype);
  const size_t head_bytes = shape_.head_dim * size;
  for (int layer = 0; layer < shape_.layouts.size(); ++layer) {
    for (int tensor = 0; tensor < TensorCount(shape_.layouts[layer]); ++tensor) {
      const bool keys = tensor == 0 && HasKeys(layer);
      canonical += skipped * shape_.TensorBytes(kPageTokens);
      for (uint32_t page : pages) {
        for (int head = 0; head < shape_.heads; ++head) {
          void* tile = size == 4 ? static_cast<void*>(Tile<uint32_t>(page, layer, head, tensor))
                                 : Tile<uint16_t>(page, layer, head, tensor);
          copy(Grid{static_cast<std::byte*>(tile), (keys ? kPageTokens : padded_dim()) * size},
               Grid{canonical + head * head_bytes, shape_.heads * head_bytes}, keys);
        }
        canonical += shape_.TensorBytes(kPageTokens);
      }
    }
  }
}

absl::Status PagedKv::Export(std::span<const uint32_t> pages, std::byte* out) const {
  const size_t size = SizeOf(shape_.dtype);
  Visit(pages, 0, out, [&](auto tile, auto canonical, bool keys) {
    keys ? Transpose({tile.data, tile.stride}, canonical, shape_.head_dim, kPageTokens, size)
         : CopyTokens({tile.data, tile.stride}, canonical, shape_.head_dim * size);
  });
  return absl::OkStatus();
}

absl::Status PagedKv::Import(std::span<const uint32_t> pages, int skipped, const std::byte* in) {
  const size_t size = SizeOf(shape_.dtype);
  Visit(pages, skipped, in, [&](auto tile, auto canonical, bool keys) {
    keys ? Transpose(canonical, tile, kPageTokens, shape_.head_dim, size)
         : CopyTokens(canonical, tile, shape_.head_dim * size);
  });
  return absl::OkStatus();
}

}  // namespace shardwell::cpu

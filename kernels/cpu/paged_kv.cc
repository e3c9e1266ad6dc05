// Copies pages, and converts them between the CPU's tiles and the canonical order.
#include "kernels/cpu/paged_kv.h"

#include <cstring>
#include <utility>

namespace shardwell::cpu {
namespace {

// A view of rows of bytes that lie `stride` bytes apart.
template <typename Byte>
struct Grid {
  Byte* data;
  size_t stride;

  Byte* At(size_t row, size_t byte) const { return data + row * stride + byte; }
};
using SourceGrid = Grid<const std::byte>;
using TargetGrid = Grid<std::byte>;

// Copies the first `bytes` bytes of each of a page's token rows.
void CopyTokens(SourceGrid from, TargetGrid to, size_t bytes) {
  for (int token = 0; token < kPageTokens; ++token) {
    std::memcpy(to.At(token, 0), from.At(token, 0), bytes);
  }
}

// Transposes 8 by 8 elements of 16 bits, with the 16-byte vectors that every CPU has.
void Transpose8x8(SourceGrid from, TargetGrid to) {
  using Row = uint16_t __attribute__((vector_size(16)));
  Row rows[2][8];
#pragma GCC unroll 8
  for (int r = 0; r < 8; ++r) std::memcpy(&rows[0][r], from.At(r, 0), sizeof(Row));
  // Three rounds of four interleavings each go back and forth between rows[0] and rows[1].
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

// Transposes `from`, which has `rows` rows of `columns` elements, each of `size` bytes.
void Transpose(SourceGrid from, TargetGrid to, size_t rows, size_t columns, size_t size) {
  const size_t side = size == 2 && rows % 8 == 0 && columns % 8 == 0 ? 8 : 1;
  for (size_t r = 0; r < rows; r += side) {
    for (size_t c = 0; c < columns; c += side) {
      const SourceGrid source{from.At(r, c * size), from.stride};
      const TargetGrid target{to.At(c, r * size), to.stride};
      if (side == 8) {
        Transpose8x8(source, target);
      } else if (size == sizeof(uint32_t)) {
        // A constant size lets the compiler inline the copy.
        std::memcpy(target.data, source.data, sizeof(uint32_t));
      } else {
        std::memcpy(target.data, source.data, sizeof(uint16_t));
      }
    }
  }
}

}  // namespace

size_t PagedKv::PageBytes(const KvShape& shape) {
  KvShape padded = shape;
  padded.head_dim = PaddedDim(shape.head_dim);
  const size_t bytes = padded.Bytes(kPageTokens);
  // If pages lay a multiple of this apart, one head's tiles would all compete for the same cache
  // sets.
  constexpr size_t kAliasingStride = size_t{32} << 10;
  constexpr size_t kPaddingBytes = size_t{4} << 10;
  return bytes % kAliasingStride == 0 ? bytes + kPaddingBytes : bytes;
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
void PagedKv::ForEachTile(std::span<const uint32_t> pages, int skipped_pages, Canonical* canonical,
                          Copy copy) const {
  const size_t size = SizeOf(shape_.dtype);
  const size_t head_bytes = shape_.head_dim * size;
  for (int layer = 0; layer < shape_.layouts.size(); ++layer) {
    for (int tensor = 0; tensor < TensorCount(shape_.layouts[layer]); ++tensor) {
      const bool is_key_tile = tensor == 0 && HasKeys(layer);
      canonical += skipped_pages * shape_.TensorBytes(kPageTokens);
      for (uint32_t page : pages) {
        for (int head = 0; head < shape_.heads; ++head) {
          void* tile = size == 4 ? static_cast<void*>(Tile<uint32_t>(page, layer, head, tensor))
                                 : Tile<uint16_t>(page, layer, head, tensor);
          copy(Grid{static_cast<std::byte*>(tile),
                    (is_key_tile ? kPageTokens : padded_dim()) * size},
               Grid{canonical + head * head_bytes, shape_.heads * head_bytes}, is_key_tile);
        }
        canonical += shape_.TensorBytes(kPageTokens);
      }
    }
  }
}

absl::Status PagedKv::Export(std::span<const uint32_t> pages, std::byte* out) const {
  const size_t size = SizeOf(shape_.dtype);
  ForEachTile(pages, /*skipped_pages=*/0, out, [&](auto tile, auto canonical, bool is_key_tile) {
    if (is_key_tile) {
      Transpose({tile.data, tile.stride}, canonical, shape_.head_dim, kPageTokens, size);
    } else {
      CopyTokens({tile.data, tile.stride}, canonical, shape_.head_dim * size);
    }
  });
  return absl::OkStatus();
}

absl::Status PagedKv::Import(std::span<const uint32_t> pages, int skipped_pages,
                             const std::byte* in) {
  const size_t size = SizeOf(shape_.dtype);
  ForEachTile(pages, skipped_pages, in, [&](auto tile, auto canonical, bool is_key_tile) {
    if (is_key_tile) {
      Transpose(canonical, tile, kPageTokens, shape_.head_dim, size);
    } else {
      CopyTokens(canonical, tile, shape_.head_dim * size);
    }
  });
  return absl::OkStatus();
}

}  // namespace shardwell::cpu

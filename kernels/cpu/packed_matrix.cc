// Packs a matrix's rows into panels as it is loaded, and unpacks single rows.
#include "kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/status.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

namespace shardwell::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Every CPU has vectors of this size, and packing with them is already limited by memory bandwidth.
constexpr size_t kVectorBytes = 16;
// The most outputs in a panel.
constexpr size_t kMaxWidth = 32;

// One plane of a panel, which is the transpose of that plane of the panel's rows.
struct Plane {
  std::byte* data;
  int width;
  size_t row_bytes;
  // The bytes of a row that stay together.
  size_t element_bytes;
  // Whether the outputs of the panel's two vectors alternate.
  bool interleaved = false;
  // Whether an element is made of nibbles, which interleave with those of the next output in turn.
  bool nibbles = false;

  // Returns the position of the panel's output `index` among the outputs of an element.
  int SlotOf(int index) const {
    return interleaved ? index % (width / 2) * 2 + index / (width / 2) : index;
  }
};

Plane ValuesOf(const PackedMatrix& matrix, int panel) {
  const bool nibbles = matrix.encoding.value_bits() == 4;
  // Single bfloat16 weights are interleaved so that one load, a shift and a mask widen them.
  const bool single_bf16 =
      matrix.packing == Packing::kSingles && matrix.encoding == Encoding::Float(DType::kBF16);
  return {.data = matrix.Panel(panel),
          .width = matrix.width,
          .row_bytes = matrix.encoding.ValueBytes(matrix.inputs),
          .element_bytes = matrix.encoding.ValueBytes(matrix.element_inputs()),
          .interleaved = nibbles || single_bf16,
          .nibbles = nibbles};
}

Plane GroupScalesOf(const PackedMatrix& matrix, int panel) {
  return {.data = matrix.Panel(panel) + matrix.GroupScalesOffset(),
          .width = matrix.width,
          .row_bytes = matrix.encoding.GroupScaleBytes(matrix.inputs),
          .element_bytes = SizeOf(matrix.encoding.scale_dtype)};
}

Plane ZeroPointsOf(const PackedMatrix& matrix, int panel) {
  Plane plane = ValuesOf(matrix, panel);
  plane.data += matrix.ZeroPointsOffset();
  plane.row_bytes = matrix.encoding.ZeroPointBytes(matrix.inputs);
  plane.element_bytes = 1;
  return plane;
}

// Calls `body` with a value of the unsigned type that has `bytes` bytes.
template <typename Body>
void WithElement(size_t bytes, const Body& body) {
  if (bytes == sizeof(uint8_t)) return body(uint8_t{});
  if (bytes == sizeof(uint16_t)) return body(uint16_t{});
  return body(uint32_t{});
}

// The rows that TransposeBlock takes. A panel may have only eight.
template <typename Element>
constexpr size_t kBlockRows = std::min<size_t>(8, kVectorBytes / sizeof(Element));

// Transposes a block of elements whose rows are each one vector. Row i starts `offset` bytes into
// rows[i], and column j is written to out + j * width.
template <typename Element>
void TransposeBlock(const std::byte* const* rows, size_t offset, Element* out, size_t width) {
  constexpr size_t kRows = kBlockRows<Element>;
  const hn::Full128<Element> elements;
  const hn::Full128<uint8_t> bytes;
  std::array<hn::Vec<decltype(elements)>, kRows> block;
#pragma GCC unroll 8
  for (size_t i = 0; i < kRows; ++i) {
    const auto* from = reinterpret_cast<const uint8_t*>(rows[i] + offset);
    block[i] = hn::BitCast(elements, hn::LoadU(bytes, from));
  }
#pragma GCC unroll 3
  for (size_t round = 1; round < kRows; round *= 2) {
    const auto before = block;
#pragma GCC unroll 4
    for (size_t i = 0; i < kRows / 2; ++i) {
      block[2 * i] = hn::InterleaveLower(elements, before[i], before[i + kRows / 2]);
      block[2 * i + 1] = hn::InterleaveUpper(elements, before[i], before[i + kRows / 2]);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kRows; ++i) {
    if constexpr (sizeof(Element) == 1) {
      // Each vector holds two columns.
      const hn::Full64<Element> half;
      hn::StoreU(hn::LowerHalf(half, block[i]), half, out + 2 * i * width);
      hn::StoreU(hn::UpperHalf(half, block[i]), half, out + (2 * i + 1) * width);
    } else {
      hn::StoreU(block[i], elements, out + i * width);
    }
  }
}

// Transposes one cache line of each row of `plane`, and writes the first `bytes` of the result,
// rounded up to whole vectors, to `out`. The rows are in the order of their slots.
template <typename Element>
void TransposeLine(const Plane& plane, const std::byte* const* rows, size_t line, size_t bytes,
                   std::byte* out) {
  const size_t width = plane.width;
  Element transposed[kMaxWidth * kCacheLineBytes / sizeof(Element)];
  for (size_t slot = 0; slot < width; slot += kBlockRows<Element>) {
    for (size_t offset = 0; offset < kCacheLineBytes; offset += kVectorBytes) {
      TransposeBlock(&rows[slot], line + offset,
                     &transposed[offset / sizeof(Element) * width + slot], width);
    }
  }
  const hn::Full128<uint16_t> words;
  const auto middle_nibble = hn::Set(words, plane.nibbles ? 0x00F0 : 0);
  for (size_t at = 0; at < bytes; at += kVectorBytes) {
    auto vector =
        hn::BitCast(words, hn::LoadU(hn::Full128<Element>(), &transposed[at / sizeof(Element)]));
    // Alternating the bytes of two outputs makes the case of quads that of pairs.
    if (sizeof(Element) == 2 && plane.nibbles) {
      const hn::Full128<uint32_t> quads;
      const auto both = hn::BitCast(quads, vector);
      const auto changes = hn::And(hn::Xor(both, hn::ShiftRight<8>(both)), hn::Set(quads, 0xFF00));
      vector = hn::BitCast(words, hn::Xor3(both, changes, hn::ShiftLeft<8>(changes)));
    }
    if constexpr (sizeof(Element) <= 2) {
      // Swapping the middle two nibbles of each word interleaves two outputs' nibbles.
      const auto changes = hn::And(hn::Xor(vector, hn::ShiftRight<4>(vector)), middle_nibble);
      vector = hn::Xor3(vector, changes, hn::ShiftLeft<4>(changes));
    }
    // Non-temporal stores of whole cache lines save reading those lines from memory first.
    hn::Stream(vector, words, reinterpret_cast<uint16_t*>(out + at));
  }
}

// Writes `plane` from the same plane of the panel's rows.
template <typename Element>
void Pack(const std::byte* from, const Plane& plane) {
  std::array<const std::byte*, kMaxWidth> rows;
  for (int row = 0; row < plane.width; ++row)
    rows[plane.SlotOf(row)] = from + row * plane.row_bytes;
  // Each row is consumed a whole cache line at a time, since all rows may compete for one cache
  // set.
  const size_t rest = plane.row_bytes % kCacheLineBytes;
  const size_t whole_lines = plane.row_bytes - rest;
  for (size_t line = 0; line < whole_lines; line += kCacheLineBytes) {
    TransposeLine<Element>(plane, rows.data(), line, plane.width * kCacheLineBytes,
                           plane.data + line * plane.width);
  }
  if (rest == 0) return;
  // The rest is padded with zeros, one of which completes the last pair of an odd number of inputs.
  std::byte padded[kMaxWidth][kCacheLineBytes] = {};
  for (int slot = 0; slot < plane.width; ++slot) {
    std::copy_n(rows[slot] + whole_lines, rest, padded[slot]);
    rows[slot] = padded[slot];
  }
  TransposeLine<Element>(plane, rows.data(), 0, plane.width * RoundUp(rest, sizeof(Element)),
                         plane.data + whole_lines * plane.width);
}

void Pack(const void* from, const Plane& plane) {
  WithElement(plane.element_bytes, [&]<typename Element>(Element /*type*/) {
    Pack<Element>(static_cast<const std::byte*>(from), plane);
  });
}

// Reverses Pack for the panel's output `index`.
void Unpack(const Plane& plane, int index, void* row) {
  auto* out = static_cast<std::byte*>(row);
  const int slot = plane.SlotOf(index);
  if (plane.nibbles) {
    const int shift = slot % 2 * 4;
    const size_t size = plane.element_bytes;
    for (size_t at = 0; at < plane.row_bytes; ++at) {
      const std::byte* from =
          plane.data + (at / size * plane.width + slot / 2 * 2) * size + at % size * 2;
      out[at] = (from[0] >> shift & std::byte{15}) | from[1] >> shift << 4;
    }
    return;
  }
  WithElement(plane.element_bytes, [&]<typename Element>(Element /*type*/) {
    const Element* from = reinterpret_cast<const Element*>(plane.data) + slot;
    size_t at = 0;
    for (; at + sizeof(Element) <= plane.row_bytes; at += sizeof(Element), from += plane.width) {
      std::memcpy(out + at, from, sizeof(Element));
    }
    if (at < plane.row_bytes) std::memcpy(out + at, from, plane.row_bytes - at);
  });
}

}  // namespace

absl::Status PackedMatrix::FillPanel(const MatrixSource& source, int panel,
                                     std::vector<std::byte>& staging) {
  const Range range{panel * width, std::min((panel + 1) * width, outputs)};
  WeightPlanes rows = PlanesIn(staging, width, inputs, encoding);
  if (range.size() < width) std::ranges::fill(staging, std::byte{0});
  if (encoding.quantized()) rows.row_scales = &row_scales[range.begin];
  RETURN_IF_ERROR(source.read(range, rows));
  // A zero point is repeated for both inputs of a pair.
  for (uint8_t& zero : std::span(rows.zero_points, width * encoding.ZeroPointBytes(inputs))) {
    zero |= zero << 4;
  }
  Pack(rows.values, ValuesOf(*this, panel));
  Pack(rows.group_scales, GroupScalesOf(*this, panel));
  Pack(rows.zero_points, ZeroPointsOf(*this, panel));
  hwy::FlushStream();
  return absl::OkStatus();
}

void PackedMatrix::ReadRow(int output, float* out) const {
  std::vector<std::byte> memory;
  const WeightPlanes row = PlanesIn(memory, 1, inputs, encoding);
  Unpack(ValuesOf(*this, output / width), output % width, row.values);
  Unpack(GroupScalesOf(*this, output / width), output % width, row.group_scales);
  Unpack(ZeroPointsOf(*this, output / width), output % width, row.zero_points);
  for (uint8_t& zero : std::span(row.zero_points, encoding.ZeroPointBytes(inputs))) zero &= 15;
  if (encoding.quantized()) *row.row_scales = row_scales[output];
  DecodeRow(encoding, row, inputs, out);
}

}  // namespace shardwell::cpu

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

// Every CPU has vectors of this size, and they pack weights as fast as memory takes them.
constexpr size_t kVectorBytes = 16;

// How far an output's weight for input `k` lies from its first.
size_t Offset(const PackedMatrix& matrix, size_t k) {
  return matrix.packing == Packing::kSingles ? k * matrix.width : k / 2 * 2 * matrix.width + k % 2;
}

template <typename Bits>
Bits* FirstWeight(const PackedMatrix& matrix, int output) {
  return static_cast<Bits*>(matrix.data.get()) + output / matrix.width * matrix.PanelElements() +
         matrix.SlotOf(output % matrix.width);
}

// Transposes a square of 16 bytes by as many rows as that has steps. Row i starts `offset` bytes
// into rows[i], and step j goes to out + j * width.
template <typename Step>
void TransposeSquare(const std::byte* const* rows, size_t offset, Step* out, size_t width) {
  constexpr size_t kSide = kVectorBytes / sizeof(Step);
  const hn::Full128<Step> steps;
  const hn::Full128<uint8_t> bytes;
  std::array<hn::Vec<decltype(steps)>, kSide> square;
#pragma GCC unroll 8
  for (size_t i = 0; i < kSide; ++i) {
    const auto* from = reinterpret_cast<const uint8_t*>(rows[i] + offset);
    square[i] = hn::BitCast(steps, hn::LoadU(bytes, from));
  }
#pragma GCC unroll 3
  for (size_t round = 1; round < kSide; round *= 2) {
    const auto before = square;
#pragma GCC unroll 4
    for (size_t i = 0; i < kSide / 2; ++i) {
      square[2 * i] = hn::InterleaveLower(steps, before[i], before[i + kSide / 2]);
      square[2 * i + 1] = hn::InterleaveUpper(steps, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kSide; ++i) hn::StoreU(square[i], steps, out + i * width);
}

// Writes a panel from its rows, which are in the order of their slots. `Step` has the size of one
// output's weights in one step.
template <typename Step>
void Transpose(std::span<const std::byte* const> rows, size_t row_bytes, Step* panel) {
  // A row's cache line is used up at once, since the rows may all compete for one set of the cache.
  constexpr size_t kLineBytes = 64;
  constexpr size_t kVectorSteps = kVectorBytes / sizeof(Step);
  const hn::Full128<Step> steps;
  const size_t width = rows.size();
  const auto index_of = [width](size_t offset, size_t slot) {
    return offset / sizeof(Step) * width + slot;
  };
  std::vector<Step> block(index_of(kLineBytes, 0));
  const size_t whole_lines = row_bytes / kLineBytes * kLineBytes;
  for (size_t line = 0; line < whole_lines; line += kLineBytes) {
    for (size_t slot = 0; slot < width; slot += kVectorSteps) {
      for (size_t offset = 0; offset < kLineBytes; offset += kVectorBytes) {
        TransposeSquare(&rows[slot], line + offset, &block[index_of(offset, slot)], width);
      }
    }
    // Whole lines that bypass the cache need not be read from memory first.
    Step* out = panel + index_of(line, 0);
    const Step* from = block.data();
    for (size_t i = 0, end = block.size(); i < end; i += kVectorSteps) {
      hn::Stream(hn::LoadU(steps, from + i), steps, out + i);
    }
  }
  hwy::FlushStream();
  for (size_t offset = whole_lines; offset < row_bytes; offset += sizeof(Step)) {
    for (size_t slot = 0; slot < width; ++slot) {
      // An odd number of inputs leaves half of the last pair zero.
      std::memcpy(panel + index_of(offset, slot), rows[slot] + offset,
                  std::min(sizeof(Step), row_bytes - offset));
    }
  }
}

template <typename Bits>
void ReadRowAs(const PackedMatrix& matrix, int output, float* out) {
  constexpr size_t kRun = 256;
  Bits run[kRun];
  const Bits* from = FirstWeight<Bits>(matrix, output);
  for (size_t first = 0; first < matrix.inputs; first += kRun) {
    const size_t count = std::min(kRun, matrix.inputs - first);
    for (size_t k = 0; k < count; ++k) run[k] = from[Offset(matrix, first + k)];
    Convert(run, matrix.dtype, out + first, DType::kF32, count);
  }
}

}  // namespace

absl::Status PackedMatrix::FillPanel(const MatrixSource& source, int panel,
                                     std::vector<std::byte>& staging) {
  const size_t weight_bytes = source.encoding.value_bytes();
  const size_t row_bytes = inputs * weight_bytes;
  const Range range{panel * width, std::min((panel + 1) * width, outputs)};
  staging.resize(width * row_bytes);
  std::ranges::fill(std::span(staging).subspan(range.size() * row_bytes), std::byte{0});
  RETURN_IF_ERROR(source.read(range, {staging.data(), int8() ? &scales[range.begin] : nullptr}));
  std::vector<const std::byte*> rows(width);
  for (int row = 0; row < width; ++row)
    rows[SlotOf(row) / step_inputs()] = &staging[row * row_bytes];
  void* out = static_cast<std::byte*>(data.get()) + panel * PanelElements() * weight_bytes;
  if (step_inputs() * weight_bytes == sizeof(uint32_t)) {
    Transpose(rows, row_bytes, static_cast<uint32_t*>(out));
  } else {
    Transpose(rows, row_bytes, static_cast<uint16_t*>(out));
  }
  return absl::OkStatus();
}

void PackedMatrix::ReadRow(int output, float* out) const {
  if (int8()) {
    const int8_t* from = FirstWeight<int8_t>(*this, output);
    for (size_t k = 0; k < inputs; ++k)
      out[k] = static_cast<float>(from[Offset(*this, k)]) * scales[output];
    return;
  }
  dtype == DType::kF32 ? ReadRowAs<uint32_t>(*this, output, out)
                       : ReadRowAs<uint16_t>(*this, output, out);
}

}  // namespace shardwell::cpu

#include "kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <cstdint>

#include "base/status.h"

namespace shardwell::cpu {
namespace {

// How far an output's weight for input `k` lies from its first.
size_t Offset(const PackedMatrix& matrix, size_t k) {
  return matrix.packing == Packing::kSingles ? k * matrix.width : k / 2 * 2 * matrix.width + k % 2;
}

template <typename Bits>
Bits* FirstWeight(const PackedMatrix& matrix, int output) {
  return static_cast<Bits*>(matrix.data.get()) + output / matrix.width * matrix.PanelElements() +
         matrix.SlotOf(output % matrix.width);
}

template <typename Bits>
absl::Status FillAs(const MatrixSource& source, PackedMatrix& matrix) {
  std::vector<Bits> rows(matrix.PanelElements());
  for (int first = 0; first < matrix.outputs; first += matrix.width) {
    const Range range{first, std::min(first + matrix.width, matrix.outputs)};
    if constexpr (sizeof(Bits) == 1) {
      RETURN_IF_ERROR(source.read_int8(range, rows.data(), &matrix.scales[first]));
    } else {
      RETURN_IF_ERROR(source.read(range, rows.data()));
    }
    for (size_t row = 0; row < range.size(); ++row) {
      Bits* to = FirstWeight<Bits>(matrix, first + static_cast<int>(row));
      const Bits* from = &rows[row * matrix.inputs];
      for (size_t k = 0; k < matrix.inputs; ++k) to[Offset(matrix, k)] = from[k];
    }
  }
  return absl::OkStatus();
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

absl::Status PackedMatrix::Fill(const MatrixSource& source) {
  bias.assign(source.bias.begin(), source.bias.end());
  bias.resize(RoundUp(outputs, width));
  if (int8()) {
    scales.resize(bias.size());
    return FillAs<int8_t>(source, *this);
  }
  return dtype == DType::kF32 ? FillAs<uint32_t>(source, *this) : FillAs<uint16_t>(source, *this);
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

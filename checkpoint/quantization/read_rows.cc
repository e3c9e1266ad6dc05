// Chooses the reader for an encoding. Int8 weights are quantised from floats as they are read.
#include "checkpoint/quantization/read_rows.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/status.h"
#include "checkpoint/quantization/int8.h"

namespace shardwell {
namespace {

// A row's scale depends on all of its weights, so whole rows are read, whichever `cols` are wanted.
absl::Status ReadAndRoundToInt8(const WeightSource& source, const TensorSpec& tensor, Range rows,
                                Range cols, WeightPlanes out) {
  // Rows are read in pieces of about this many floats, which stay in a core's cache.
  constexpr int kPieceWeights = 1 << 14;
  const size_t width = tensor.cols;
  const int piece_rows = std::min(CeilDiv(kPieceWeights, tensor.cols), rows.size());
  std::vector<float> floats(piece_rows * width);
  auto* values = static_cast<int8_t*>(out.values);
  for (int first = rows.begin; first < rows.end; first += piece_rows) {
    const Range piece{first, std::min(first + piece_rows, rows.end)};
    RETURN_IF_ERROR(source.Read(tensor, piece, {0, tensor.cols}, DType::kF32, floats.data()));
    for (size_t row = 0; row < piece.size(); ++row) {
      *out.scales++ = QuantizeRow({&floats[row * width], width}, cols, values);
      values += cols.size();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadRows(const WeightSource& source, const TensorSpec& tensor, Range rows, Range cols,
                      const Encoding& encoding, WeightPlanes out) {
  if (encoding == Encoding::Int8()) return ReadAndRoundToInt8(source, tensor, rows, cols, out);
  return source.Read(tensor, rows, cols, encoding.float_dtype, out.values);
}

}  // namespace shardwell

#include "worker/model/tensor_loader.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "checkpoint/quantization/int8.h"

namespace shardwell {
namespace {

// Visits each slice that has some of the `wanted` rows of their stack, with those rows of its
// tensor and the number of wanted rows before them.
absl::Status ForEachPart(const std::vector<Slice>& slices, Range wanted,
                         absl::FunctionRef<absl::Status(const Slice&, Range, size_t)> visit) {
  int first = 0;  // The slice's first row in the stack.
  for (const Slice& slice : slices) {
    const Range part{std::max(wanted.begin, first),
                     std::min(wanted.end, first + slice.rows.size())};
    const int shift = slice.rows.begin - first;
    first += slice.rows.size();
    if (part.size() <= 0) continue;
    RETURN_IF_ERROR(
        visit(slice, {part.begin + shift, part.end + shift}, part.begin - wanted.begin));
  }
  return absl::OkStatus();
}

// A scale needs the whole row, whichever columns the slice has.
absl::Status ReadInt8(const WeightSource& source, const Slice& slice, Range rows, int8_t* values,
                      float* scales) {
  constexpr int kPieceWeights = 1 << 14;  // They stay in a core's cache.
  const TensorSpec tensor = slice.weight();
  const size_t width = tensor.cols;
  const int step = std::min(CeilDiv(kPieceWeights, tensor.cols), rows.size());
  std::vector<float> whole(step * width);
  for (int first = rows.begin; first < rows.end; first += step) {
    const Range piece{first, std::min(first + step, rows.end)};
    RETURN_IF_ERROR(source.Read(tensor, piece, {0, tensor.cols}, DType::kF32, whole.data()));
    for (size_t row = 0; row < piece.size(); ++row) {
      *scales++ = QuantizeRow({&whole[row * width], width}, slice.cols, values);
      values += slice.cols.size();
    }
  }
  return absl::OkStatus();
}

}  // namespace

TensorLoader::TensorLoader(const WeightSource& source, WeightFormat format, Backend& backend,
                           MatrixObserver observer)
    : source_(source), format_(format), backend_(backend), observer_(std::move(observer)) {
  for (std::string& name : source.StoredNames()) unused_.insert(std::move(name));
}

absl::StatusOr<MatrixSource> TensorLoader::Describe(const std::vector<Slice>& slices, bool int8) {
  MatrixSource matrix{.inputs = slices[0].cols.size()};
  for (const Slice& slice : slices) {
    ASSIGN_OR_RETURN(const DType stored, source_.Describe(slice.weight()));
    unused_.erase(slice.weight().name);
    // Slices of different types meet in float32, which holds them all exactly.
    const bool mixed = matrix.outputs > 0 && stored != matrix.dtype;
    matrix.dtype = format_.dtype.value_or(mixed ? DType::kF32 : stored);
    matrix.outputs += slice.rows.size();
  }
  const size_t inputs = matrix.inputs;
  if (int8) {
    matrix.read_int8 = [this, &slices, inputs](Range wanted, int8_t* values, float* scales) {
      return ForEachPart(slices, wanted, [&](const Slice& slice, Range rows, size_t before) {
        return ReadInt8(source_, slice, rows, values + before * inputs, scales + before);
      });
    };
    bytes_ += static_cast<int64_t>(matrix.outputs * (inputs + sizeof(float)));
    return matrix;
  }
  const size_t row_bytes = inputs * SizeOf(matrix.dtype);
  matrix.read = [this, &slices, row_bytes, dtype = matrix.dtype](Range wanted, void* out) {
    return ForEachPart(slices, wanted, [&](const Slice& slice, Range rows, size_t before) {
      return source_.Read(slice.weight(), rows, slice.cols, dtype,
                          static_cast<char*>(out) + before * row_bytes);
    });
  };
  bytes_ += static_cast<int64_t>(matrix.outputs * row_bytes);
  return matrix;
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::Load(std::span<const MatrixSource> sources,
                                                           bool experts) {
  ASSIGN_OR_RETURN(std::unique_ptr<Matrix> matrix,
                   experts ? backend_.LoadExperts(sources) : backend_.LoadMatrix(sources[0]));
  if (observer_) RETURN_IF_ERROR(observer_({sources, experts, matrix.get()}));
  return matrix;
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadMatrix(const std::vector<Slice>& slices,
                                                                 bool has_bias) {
  ASSIGN_OR_RETURN(MatrixSource matrix, Describe(slices, format_.int8));
  std::vector<float> bias;
  for (size_t i = 0; has_bias && i < slices.size(); ++i) {
    const Slice& slice = slices[i];
    ASSIGN_OR_RETURN(std::vector<float> whole, ReadVector(slice.module + ".bias", slice.outputs));
    // Where the ranks' outputs are summed, only the first adds the bias.
    if (slice.cols.begin > 0) std::ranges::fill(whole, 0.0F);
    bias.insert(bias.end(), whole.begin() + slice.rows.begin, whole.begin() + slice.rows.end);
  }
  matrix.bias = bias;
  return Load({&matrix, 1}, /*experts=*/false);
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadUnquantized(const Slice& slice) {
  const std::vector<Slice> slices = {slice};
  ASSIGN_OR_RETURN(const MatrixSource matrix, Describe(slices, /*int8=*/false));
  return Load({&matrix, 1}, /*experts=*/false);
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadExperts(
    const std::vector<std::vector<Slice>>& experts) {
  std::vector<MatrixSource> matrices;
  for (const std::vector<Slice>& slices : experts) {
    ASSIGN_OR_RETURN(matrices.emplace_back(), Describe(slices, format_.int8));
  }
  return Load(matrices, /*experts=*/true);
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadVector(const std::string& name, int size) {
  std::vector<float> values(size);
  RETURN_IF_ERROR(source_.Read({name, 1, size, /*is_vector=*/true}, {0, 1}, {0, size}, DType::kF32,
                               values.data()));
  unused_.erase(name);
  return values;
}

absl::StatusOr<Vector> TensorLoader::LoadVector(const std::string& name, int size) {
  ASSIGN_OR_RETURN(const std::vector<float> values, ReadVector(name, size));
  bytes_ += static_cast<int64_t>(std::span(values).size_bytes());
  return UploadArray<float>(backend_, values);
}

}  // namespace shardwell

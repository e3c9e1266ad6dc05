#include "worker/tensor_loader.h"

#include <algorithm>

#include "base/status.h"

namespace shardwell {

TensorLoader::TensorLoader(const WeightSource& source, std::optional<DType> dtype, Backend& backend)
    : source_(source), dtype_(dtype), backend_(backend) {
  for (std::string& name : source.StoredNames()) unused_.insert(std::move(name));
}

absl::StatusOr<MatrixSource> TensorLoader::Describe(const std::vector<Slice>& slices) {
  MatrixSource matrix{.inputs = slices[0].cols.size()};
  for (const Slice& slice : slices) {
    ASSIGN_OR_RETURN(const DType stored, source_.Describe(slice.weight()));
    unused_.erase(slice.weight().name);
    // Slices of different types meet in float32, which holds them all exactly.
    const bool mixed = matrix.outputs > 0 && stored != matrix.dtype;
    matrix.dtype = dtype_.value_or(mixed ? DType::kF32 : stored);
    matrix.outputs += slice.rows.size();
  }
  const size_t row_bytes = matrix.inputs * SizeOf(matrix.dtype);
  matrix.read = [this, &slices, row_bytes, dtype = matrix.dtype](Range wanted, void* out) {
    int first = 0;  // The slice's first row in the stack.
    for (const Slice& slice : slices) {
      const Range part{std::max(wanted.begin, first),
                       std::min(wanted.end, first + slice.rows.size())};
      const int shift = slice.rows.begin - first;
      first += slice.rows.size();
      if (part.size() <= 0) continue;
      RETURN_IF_ERROR(
          source_.Read(slice.weight(), {part.begin + shift, part.end + shift}, slice.cols, dtype,
                       static_cast<char*>(out) + (part.begin - wanted.begin) * row_bytes));
    }
    return absl::OkStatus();
  };
  bytes_ += static_cast<int64_t>(matrix.outputs * row_bytes);
  return matrix;
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadMatrix(const std::vector<Slice>& slices,
                                                                 bool has_bias) {
  ASSIGN_OR_RETURN(MatrixSource matrix, Describe(slices));
  std::vector<float> bias;
  for (size_t i = 0; has_bias && i < slices.size(); ++i) {
    const Slice& slice = slices[i];
    ASSIGN_OR_RETURN(std::vector<float> whole, ReadVector(slice.module + ".bias", slice.outputs));
    // Where the ranks' outputs are summed, only the first adds the bias.
    if (slice.cols.begin > 0) std::ranges::fill(whole, 0.0F);
    bias.insert(bias.end(), whole.begin() + slice.rows.begin, whole.begin() + slice.rows.end);
  }
  matrix.bias = bias;
  return backend_.LoadMatrix(matrix);
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadExperts(
    const std::vector<std::vector<Slice>>& experts) {
  std::vector<MatrixSource> matrices;
  for (const std::vector<Slice>& slices : experts) {
    ASSIGN_OR_RETURN(matrices.emplace_back(), Describe(slices));
  }
  return backend_.LoadExperts(matrices);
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

#ifndef SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_
#define SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/weights.h"
#include "kernels/backend.h"

namespace shardwell {

// Floats in a backend's memory; null where the model has none.
using Vector = std::shared_ptr<const float>;

// One line of the sharding table: a module's weight [outputs, inputs], and this rank's part of it.
struct Slice {
  std::string module;
  int outputs;
  int inputs;
  Range rows;
  Range cols;

  TensorSpec weight() const { return {module + ".weight", outputs, inputs}; }
};

// Each rank computes some of the outputs.
inline Slice ColumnParallel(std::string module, int outputs, int inputs, Range rows) {
  return {std::move(module), outputs, inputs, rows, {0, inputs}};
}

// Each rank has some of the inputs, and the ranks' outputs are summed.
inline Slice RowParallel(std::string module, int outputs, int inputs, Range cols) {
  return {std::move(module), outputs, inputs, {0, outputs}, cols};
}

inline Slice Replicated(std::string module, int outputs, int inputs) {
  return ColumnParallel(std::move(module), outputs, inputs, {0, outputs});
}

struct WeightFormat {
  std::optional<DType> dtype;  // Unless it is given, matrices keep their precision.
  bool int8 = false;           // Rounded from the stored weights, whatever `dtype` is.
};

// A matrix that a backend has just loaded. Its sources can be read only during the observer's call.
struct LoadedMatrix {
  std::span<const MatrixSource> sources;  // One for each expert, or else one.
  bool experts = false;
  const Matrix* matrix = nullptr;
};
using MatrixObserver = std::function<absl::Status(const LoadedMatrix&)>;

// Brings slices of a source to a backend, and knows which tensors have not been asked for.
class TensorLoader {
 public:
  // `observer` may be null.
  TensorLoader(const WeightSource& source, WeightFormat format, Backend& backend,
               MatrixObserver observer);

  // Stacks the slices' rows.
  absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const std::vector<Slice>& slices,
                                                     bool has_bias = false);
  absl::StatusOr<std::unique_ptr<Matrix>> LoadUnquantized(const Slice& slice);
  absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(
      const std::vector<std::vector<Slice>>& experts);
  absl::StatusOr<std::vector<float>> ReadVector(const std::string& name, int size);
  absl::StatusOr<Vector> LoadVector(const std::string& name, int size);

  std::set<std::string>& unused() { return unused_; }
  int64_t bytes() const { return bytes_; }

 private:
  // It reads through `slices`, for as long as they last.
  absl::StatusOr<MatrixSource> Describe(const std::vector<Slice>& slices, bool int8);
  absl::StatusOr<std::unique_ptr<Matrix>> Load(std::span<const MatrixSource> sources, bool experts);

  const WeightSource& source_;
  const WeightFormat format_;
  Backend& backend_;
  const MatrixObserver observer_;
  std::set<std::string> unused_;
  int64_t bytes_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_

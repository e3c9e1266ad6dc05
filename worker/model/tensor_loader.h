// Reads a rank's slices of a checkpoint's tensors, and loads them onto a backend.
#ifndef SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_
#define SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/quantization/open_matrix.h"
#include "checkpoint/weights.h"
#include "kernels/backend.h"
#include "worker/model/adapter_slots.h"
#include "worker/model/linear.h"
#include "worker/model/slice.h"

namespace shardwell {

// An array of floats in a backend's memory.
using Vector = std::shared_ptr<const float>;

// A matrix that a backend has just loaded. Its sources can be read only during the observer's call.
struct LoadedMatrix {
  std::span<const MatrixSource> sources;  // There is one for each expert, or else just one.
  bool experts = false;
  // These three are as in TensorLoader::MatrixOptions.
  bool makes_logits = false;
  bool embeds = false;
  bool is_gated = false;
  const Matrix* matrix = nullptr;
};
using MatrixObserver = std::function<absl::Status(const LoadedMatrix&)>;

// Loads from one WeightSource, and remembers which of its tensors have been used.
class TensorLoader {
 public:
  struct Options {
    WeightFormat format;
    // These three are as in the ModelConfig of the source.
    QuantizationConfig quantization;
    DType model_dtype = DType::kBF16;
    float norm_weight_offset = 0;
    MatrixObserver observer;  // It may be null.
  };

  struct MatrixOptions {
    bool has_bias = false;
    MatrixRole role = MatrixRole::kLayer;
    bool makes_logits = false;  // Whether its products are float32, and not activations.
    bool embeds = false;        // Whether Backend::Embed will read it.
    bool is_gated = false;      // Whether it gives the gates and the ups of an MLP.
  };

  // `source` and `backend` must outlive the loader.
  TensorLoader(const WeightSource& source, Options options, Backend& backend);

  // Makes LoadLinear and LoadHeads add their matrices to `slots`, which must outlive the loader.
  void set_adapter_slots(AdapterSlots* slots) { adapter_slots_ = slots; }

  // Loads one matrix that has the rows of all the slices, in order.
  absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const std::vector<Slice>& slices,
                                                     const MatrixOptions& options);
  // Loads such a matrix as one that adapters may change. Its modules must be among
  // AdapterTargetsOf the model.
  absl::StatusOr<Linear> LoadLinear(const std::vector<Slice>& slices, const MatrixOptions& options);
  // Loads a matrix for each of the experts `held`. Other ranks load the rest.
  absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(
      const std::vector<std::vector<Slice>>& experts, Range held, MatrixRole role);
  // Loads a matrix for each slice of one module, for Linear::MatMulHeads. They are floats, even if
  // the module is quantised.
  absl::StatusOr<Linear> LoadHeads(const std::vector<Slice>& heads);
  // Loads the biases of the experts `held`, for Backend::AdjustExperts.
  absl::StatusOr<Vector> LoadExpertBiases(const std::vector<std::vector<Slice>>& experts,
                                          Range held);
  // Loads the weights of the RMS norm `module`.
  absl::StatusOr<Vector> LoadNorm(const std::string& module, int size);

  // Reads a vector to host memory. Upload brings it to the backend.
  absl::StatusOr<std::vector<float>> ReadVector(const std::string& name, int size);
  // Reads a small matrix of floats likewise, by rows.
  absl::StatusOr<std::vector<float>> ReadTable(const std::string& name, int rows, int cols);
  // Reads a depthwise convolution's weights likewise. The result is [channels][taps].
  absl::StatusOr<std::vector<float>> ReadDepthwise(const std::string& name, int channels, int taps);
  absl::StatusOr<Vector> Upload(std::span<const float> values);
  // Reads a small stored tensor of any shape and numeric type.
  absl::StatusOr<std::vector<float>> ReadFloats(const std::string& name);

  // Whether the source stores a tensor of this name.
  bool Has(const std::string& name) const { return used_.contains(name); }
  // Whether it stores the matrix of this module, in any format.
  bool HasMatrix(const std::string& module) const;
  // Returns the stored tensors that nothing has asked for, in order.
  std::vector<std::string> UnusedNames() const;
  // The bytes that have been loaded onto the backend, without its padding.
  int64_t bytes() const { return bytes_; }

 private:
  struct Stack;

  void MarkUsed(const std::string& name);
  absl::StatusOr<std::vector<float>> ReadWhole(const TensorSpec& tensor);
  // Checks the slices' tensors, and opens their readers. `slices` must outlive the result.
  absl::StatusOr<Stack> OpenStack(std::span<const Slice> slices, MatrixRole role);
  // Returns the one encoding in which all the stacks are loaded. Matrices that are not quantised
  // alike become floats, and so does one with an order of its inputs, unless that is allowed.
  Encoding ChooseEncoding(std::span<const Stack> stacks, bool allows_order) const;
  // Returns a source that reads the stack for as long as that lasts.
  MatrixSource MakeSource(const Stack& stack, const Encoding& encoding);
  absl::StatusOr<std::vector<float>> ReadBias(const std::vector<Slice>& slices);

  const WeightSource& source_;
  const Options options_;
  Backend& backend_;
  AdapterSlots* adapter_slots_ = nullptr;
  std::map<std::string, bool> used_;  // It has every stored tensor, by name.
  int64_t bytes_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_TENSOR_LOADER_H_

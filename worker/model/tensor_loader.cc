#include "worker/model/tensor_loader.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns the part of its module that the slices need, for each module among them.
std::map<std::string, MatrixPart> PartsOf(std::span<const Slice> slices) {
  std::map<std::string, MatrixPart> parts;
  for (const Slice& slice : slices) {
    const MatrixPart own{slice.outputs, slice.inputs, slice.rows, slice.cols, slice.transposed};
    Range& rows = parts.try_emplace(slice.module, own).first->second.rows;
    rows = {std::min(rows.begin, slice.rows.begin), std::max(rows.end, slice.rows.end)};
  }
  return parts;
}

}  // namespace

// The matrix that some slices make when they are stacked.
struct TensorLoader::Stack {
  absl::Status Read(Range wanted, const Encoding& encoding, WeightPlanes out) const {
    int slice_begin = 0;  // The slice's first row in the stack.
    for (const Slice& slice : slices) {
      const int slice_end = slice_begin + slice.rows.size();
      const Range overlap{std::max(wanted.begin, slice_begin), std::min(wanted.end, slice_end)};
      if (overlap.size() > 0) {
        const int first = slice.rows.begin + overlap.begin - slice_begin;
        RETURN_IF_ERROR(readers.at(slice.module)
                            ->Read({first, first + overlap.size()}, encoding,
                                   out.Skip(overlap.begin - wanted.begin, inputs(), encoding)));
      }
      slice_begin = slice_end;
    }
    return absl::OkStatus();
  }

  int inputs() const { return slices[0].cols.size(); }
  std::span<const int32_t> input_order() const { return readers.begin()->second->input_order(); }

  std::span<const Slice> slices;
  std::map<std::string, std::unique_ptr<MatrixReader>> readers;  // The key is the module.
};

TensorLoader::TensorLoader(const WeightSource& source, Options options, Backend& backend)
    : source_(source), options_(std::move(options)), backend_(backend) {
  for (std::string& name : source.StoredNames()) used_.emplace(std::move(name), false);
}

void TensorLoader::MarkUsed(const std::string& name) {
  if (const auto it = used_.find(name); it != used_.end()) it->second = true;
}

bool TensorLoader::HasMatrix(const std::string& module) const {
  return shardwell::HasMatrix(ModuleTensors(source_, module));
}

std::vector<std::string> TensorLoader::UnusedNames() const {
  std::vector<std::string> names;
  for (const auto& [name, used] : used_) {
    if (!used) names.push_back(name);
  }
  return names;
}

absl::StatusOr<TensorLoader::Stack> TensorLoader::OpenStack(std::span<const Slice> slices,
                                                            MatrixRole role) {
  Stack stack{slices};
  for (const auto& [module, part] : PartsOf(slices)) {
    ModuleTensors tensors(source_, module);
    ASSIGN_OR_RETURN(stack.readers[module],
                     OpenMatrix(tensors, options_.quantization, options_.format, role, part));
    const bool has_groups =
        stack.readers[module]->encoding().group_size > 0 || tensors.Has("qweight");
    if (has_groups && !part.transposed && part.cols.begin % kMinGroupSize != 0) {
      return Invalid(module, " has too few groups of inputs for so many ranks; lower ",
                     "--tensor-parallel-size, or use --deterministic=any-size");
    }
    for (const std::string& name : tensors.taken()) MarkUsed(name);
  }
  return stack;
}

Encoding TensorLoader::ChooseEncoding(std::span<const Stack> stacks, bool allows_order) const {
  std::vector<const MatrixReader*> readers;
  bool orders_fit = true;
  for (const Stack& stack : stacks) {
    for (const auto& [module, reader] : stack.readers) {
      readers.push_back(reader.get());
      const auto wanted = allows_order ? stack.input_order() : std::span<const int32_t>();
      if (!std::ranges::equal(reader->input_order(), wanted)) orders_fit = false;
    }
  }
  if (const auto common = CommonEncoding(readers); common && orders_fit) return *common;

  std::optional<DType> dtype;
  bool widens = false;
  for (const MatrixReader* reader : readers) {
    const Encoding& stored = reader->encoding();
    widens = widens || stored.quantized();
    const DType own = stored.quantized() ? options_.model_dtype : stored.float_dtype;
    // Slices of different types meet in float32, which holds them all exactly.
    dtype = dtype.value_or(own) == own ? own : DType::kF32;
  }
  const Encoding floats = Encoding::Float(options_.format.dtype.value_or(dtype.value()));
  if (widens) {
    LOG_FIRST_N(WARNING, 1)
        << stacks[0].slices[0].module << " is held in " << floats.Describe()
        << ", since the matrices that are loaded with it are not quantised alike";
  }
  return floats;
}

MatrixSource TensorLoader::MakeSource(const Stack& stack, const Encoding& encoding) {
  MatrixSource matrix{.inputs = stack.inputs(), .encoding = encoding};
  for (const Slice& slice : stack.slices) matrix.outputs += slice.rows.size();
  matrix.read = [&stack, encoding](Range rows, WeightPlanes out) {
    return stack.Read(rows, encoding, out);
  };
  if (encoding.quantized()) matrix.input_order = stack.input_order();
  bytes_ += static_cast<int64_t>(matrix.outputs * encoding.RowBytes(matrix.inputs) +
                                 matrix.input_order.size_bytes());
  return matrix;
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadBias(const std::vector<Slice>& slices) {
  std::vector<float> bias;
  for (const Slice& slice : slices) {
    ASSIGN_OR_RETURN(std::vector<float> whole, ReadVector(slice.module + ".bias", slice.outputs));
    // Where the ranks' outputs are summed, only the first rank adds the bias.
    if (slice.cols.begin > 0) std::ranges::fill(whole, 0.0F);
    bias.insert(bias.end(), whole.begin() + slice.rows.begin, whole.begin() + slice.rows.end);
  }
  return bias;
}

absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadMatrix(const std::vector<Slice>& slices,
                                                                 const MatrixOptions& options) {
  ASSIGN_OR_RETURN(const Stack stack, OpenStack(slices, options.role));
  MatrixSource source = MakeSource(stack, ChooseEncoding({&stack, 1}, !options.embeds));
  std::vector<float> bias;
  if (options.has_bias) {
    ASSIGN_OR_RETURN(bias, ReadBias(slices));
  }
  source.bias = bias;
  ASSIGN_OR_RETURN(std::unique_ptr<Matrix> matrix, backend_.LoadMatrix(source));
  if (options_.observer) {
    RETURN_IF_ERROR(options_.observer({.sources = {&source, 1},
                                       .makes_logits = options.makes_logits,
                                       .embeds = options.embeds,
                                       .is_gated = options.is_gated,
                                       .matrix = matrix.get()}));
  }
  return matrix;
}

absl::StatusOr<Linear> TensorLoader::LoadLinear(const std::vector<Slice>& slices,
                                                const MatrixOptions& options) {
  Linear linear;
  ASSIGN_OR_RETURN(linear.weights, LoadMatrix(slices, options));
  if (adapter_slots_ != nullptr) linear.lora_matrix = adapter_slots_->AddMatrix(slices);
  return linear;
}

// Other ranks' experts count in the choice of the encoding, so that it is the same at every size.
absl::StatusOr<std::unique_ptr<Matrix>> TensorLoader::LoadExperts(
    const std::vector<std::vector<Slice>>& experts, Range held, MatrixRole role) {
  std::vector<Stack> stacks;
  for (const std::vector<Slice>& slices : experts) {
    ASSIGN_OR_RETURN(stacks.emplace_back(), OpenStack(slices, role));
  }
  const Encoding encoding = ChooseEncoding(stacks, /*allows_order=*/true);
  std::vector<MatrixSource> sources;
  for (int e = held.begin; e < held.end; ++e) sources.push_back(MakeSource(stacks[e], encoding));
  ASSIGN_OR_RETURN(std::unique_ptr<Matrix> matrix, backend_.LoadExperts(sources));
  if (options_.observer) {
    RETURN_IF_ERROR(options_.observer({.sources = sources,
                                       .experts = true,
                                       .is_gated = role != MatrixRole::kDown,
                                       .matrix = matrix.get()}));
  }
  return matrix;
}

absl::StatusOr<Linear> TensorLoader::LoadHeads(const std::vector<Slice>& heads) {
  const Slice& first = heads[0];
  const Slice whole = first.transposed ? Replicated(first.module, first.inputs, first.outputs)
                                       : Replicated(first.module, first.outputs, first.inputs);
  ASSIGN_OR_RETURN(const Stack stored, OpenStack({&whole, 1}, MatrixRole::kUnrounded));
  Encoding encoding = stored.readers.at(whole.module)->encoding();
  if (encoding.quantized())
    encoding = Encoding::Float(options_.format.dtype.value_or(options_.model_dtype));
  std::vector<Stack> stacks(heads.size());
  std::vector<MatrixSource> sources;
  for (size_t h = 0; h < heads.size(); ++h) {
    ASSIGN_OR_RETURN(stacks[h], OpenStack({&heads[h], 1}, MatrixRole::kUnrounded));
    sources.push_back(MakeSource(stacks[h], encoding));
  }
  Linear linear;
  ASSIGN_OR_RETURN(linear.weights, backend_.LoadExperts(sources));
  if (adapter_slots_ != nullptr) linear.lora_matrix = adapter_slots_->AddHeads(heads);
  return linear;
}

absl::StatusOr<Vector> TensorLoader::LoadExpertBiases(
    const std::vector<std::vector<Slice>>& experts, Range held) {
  std::vector<float> biases;
  for (int e = 0; e < experts.size(); ++e) {
    if (e < held.begin || e >= held.end) {
      for (const Slice& slice : experts[e]) MarkUsed(slice.module + ".bias");
      continue;
    }
    ASSIGN_OR_RETURN(const std::vector<float> bias, ReadBias(experts[e]));
    biases.insert(biases.end(), bias.begin(), bias.end());
  }
  return Upload(biases);
}

absl::StatusOr<Vector> TensorLoader::LoadNorm(const std::string& module, int size) {
  ASSIGN_OR_RETURN(std::vector<float> weights, ReadVector(module + ".weight", size));
  // Adding zero would change the sign of a weight of -0, and with it the bits of stored KV.
  if (options_.norm_weight_offset != 0) {
    for (float& weight : weights) weight += options_.norm_weight_offset;
  }
  return Upload(weights);
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadWhole(const TensorSpec& tensor) {
  std::vector<float> values(size_t{1} * tensor.rows * tensor.cols);
  RETURN_IF_ERROR(
      source_.Read(tensor, {0, tensor.rows}, {0, tensor.cols}, DType::kF32, values.data()));
  MarkUsed(tensor.name);
  return values;
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadVector(const std::string& name, int size) {
  return ReadWhole({.name = name, .cols = size, .is_vector = true});
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadTable(const std::string& name, int rows,
                                                           int cols) {
  return ReadWhole({.name = name, .rows = rows, .cols = cols});
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadDepthwise(const std::string& name,
                                                               int channels, int taps) {
  return ReadWhole({.name = name, .rows = channels, .cols = taps, .is_depthwise = true});
}

absl::StatusOr<std::vector<float>> TensorLoader::ReadFloats(const std::string& name) {
  ASSIGN_OR_RETURN(const StoredTensor tensor, StoredTensor::Open(source_, name));
  MarkUsed(name);
  return tensor.ReadFloats();
}

absl::StatusOr<Vector> TensorLoader::Upload(std::span<const float> values) {
  bytes_ += static_cast<int64_t>(values.size_bytes());
  return UploadArray<float>(backend_, values);
}

}  // namespace shardwell

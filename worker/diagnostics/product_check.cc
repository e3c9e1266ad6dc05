#include "worker/diagnostics/product_check.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

// Between them, these batches reach each algorithm that is timed, both forms of the small-batch
// kernel, and both sizes of tile.
constexpr int kBatches[] = {1, 2, 3, 6, ProductCheck::kSmallBatch, ProductCheck::kLargestBatch};
// The host takes long to compare logits, so a float32 product with more than kManyOutputs outputs
// gets batches of at most kLargestVocabularyBatch rows.
constexpr int kManyOutputs = 16384;
constexpr int kLargestVocabularyBatch = 17;
constexpr int kSampledOutputs = 24;
constexpr int kExperts = 2;
// This allows for several roundings to bfloat16. A fault is wrong by about the size of a value.
constexpr float kTolerance = 0.02F;

// Returns a source that has only `rows` of `whole`. Both arguments must outlive it.
MatrixSource SampleOf(const MatrixSource& whole, const std::vector<int>& rows) {
  const auto read = [&whole, &rows](Range wanted, WeightPlanes out) {
    for (int i = wanted.begin; i < wanted.end; ++i) {
      RETURN_IF_ERROR(whole.read({rows[i], rows[i] + 1},
                                 out.Skip(i - wanted.begin, whole.inputs, whole.encoding)));
    }
    return absl::OkStatus();
  };
  return {.outputs = static_cast<int>(rows.size()),
          .inputs = whole.inputs,
          .encoding = whole.encoding,
          .read = read,
          .input_order = whole.input_order};
}

// Names all that decides which kernels multiply by the matrix, and how.
std::string NameOf(const LoadedMatrix& loaded) {
  const MatrixSource& first = loaded.sources[0];
  const bool has_order = std::ranges::any_of(
      loaded.sources, [](const MatrixSource& source) { return !source.input_order.empty(); });
  return absl::StrCat(
      "the product with ", loaded.experts ? "experts of " : "", first.outputs, " x ", first.inputs,
      " weights", first.encoding.quantized() ? " (" + first.encoding.Describe() + ")" : "",
      has_order ? " in an input order of their own" : "", first.bias.empty() ? "" : " and a bias");
}

// Multiplies row r by expert r % `experts`, through the same routing operations as in a layer.
absl::Status MultiplyByExperts(Backend& backend, View in, const Matrix& matrix, int experts,
                               View out) {
  const Routing routing{.experts = experts, .per_token = 1, .normalize = true};
  HostMatrix choices(in.rows, experts);
  for (int row = 0; row < in.rows; ++row) choices.Row(row)[row % experts] = 1;
  ASSIGN_OR_RETURN(const OwnedView logits, UploadMatrix(backend, choices, DType::kF32));
  ASSIGN_OR_RETURN(const OwnedRoutes routes, AllocateRoutes(backend, routing, in.rows));
  ASSIGN_OR_RETURN(const OwnedView sorted, AllocateView(backend, in.rows, in.cols, in.dtype));
  ASSIGN_OR_RETURN(const OwnedView products, AllocateView(backend, in.rows, out.cols, out.dtype));
  backend.Route(routing, nullptr, logits.view, routes.routes);
  backend.CopyRows(in, {.count = in.rows, .from = routes.routes.row_tokens}, sorted.view);
  backend.MatMulExperts(sorted.view, matrix, routes.routes, products.view);
  backend.SumExperts(products.view, routes.routes, /*accumulate=*/false, out);
  return backend.Await();
}

struct Shape {
  int rows;
  int outputs;
  int inputs;
  int experts;
  DType out_dtype;
};

// Multiplies random rows by `matrix`. A smaller batch has the first rows of a larger one.
absl::StatusOr<HostMatrix> Multiply(Backend& backend, const Matrix& matrix, const Shape& shape) {
  ASSIGN_OR_RETURN(const OwnedView in,
                   UploadMatrix(backend, RandomMatrix(shape.rows, shape.inputs, /*seed=*/1),
                                backend.traits().activation_dtype));
  ASSIGN_OR_RETURN(const OwnedView out,
                   AllocateView(backend, shape.rows, shape.outputs, shape.out_dtype));
  if (shape.experts > 0) {
    RETURN_IF_ERROR(MultiplyByExperts(backend, in.view, matrix, shape.experts, out.view));
  } else {
    backend.MatMul(in.view, matrix, out.view);
  }
  return DownloadMatrix(backend, out.view);
}

// Looks up `ids` in a table of `rows` by `columns`.
absl::StatusOr<HostMatrix> LookUp(Backend& backend, const Matrix& table, int rows, int columns,
                                  std::span<const TokenId> ids) {
  const auto tokens = static_cast<int>(ids.size());
  ASSIGN_OR_RETURN(const auto uploaded, UploadArray(backend, ids));
  ASSIGN_OR_RETURN(const OwnedView out, AllocateView(backend, tokens, columns, DType::kF32));
  backend.Embed(table, {0, rows}, {.tokens = tokens, .token_ids = uploaded.get()}, out.view);
  return DownloadMatrix(backend, out.view);
}

}  // namespace

absl::Status ProductCheck::Sample(const LoadedMatrix& loaded) {
  const MatrixSource& whole = loaded.sources[0];
  const std::string name = NameOf(loaded);
  // The miniature of the model checks embeddings that are floats.
  const bool embeds = loaded.embeds && whole.encoding.quantized();
  if (const auto seen = std::ranges::find(products_, name, &Product::name);
      seen != products_.end()) {
    seen->embeds |= embeds;
    seen->is_gated |= loaded.is_gated;
    return absl::OkStatus();
  }
  const auto used = loaded.sources.first(std::min<size_t>(loaded.sources.size(), kExperts));
  Product& product = products_.emplace_back(name, loaded.matrix, whole.outputs, whole.inputs,
                                            loaded.experts ? static_cast<int>(used.size()) : 0);
  product.out_dtype = loaded.makes_logits ? DType::kF32 : gpu_.traits().activation_dtype;
  product.embeds = embeds;
  product.held_experts = loaded.experts ? static_cast<int>(loaded.sources.size()) : 0;
  product.is_fp8 = whole.encoding.values == Encoding::Values::kFp8;
  product.is_gated = loaded.is_gated;
  std::vector<float> bias;
  for (int i = 0; i < kSampledOutputs; ++i) {
    const auto output = static_cast<int>(int64_t{i} * (whole.outputs - 1) / (kSampledOutputs - 1));
    product.sampled_outputs.push_back(output);
    if (!whole.bias.empty()) bias.push_back(whole.bias[output]);
  }
  std::vector<MatrixSource> samples;
  for (const MatrixSource& source : used) {
    samples.push_back(SampleOf(source, product.sampled_outputs));
  }
  samples[0].bias = bias;
  ASSIGN_OR_RETURN(product.sample, loaded.experts ? reference_.LoadExperts(samples)
                                                  : reference_.LoadMatrix(samples[0]));
  return absl::OkStatus();
}

absl::Status ProductCheck::ComparePlainWithReference() {
  for (Product& product : products_) {
    RETURN_IF_ERROR(Annotate(ComparePlainWithReference(product), product.name));
    if (!product.embeds) continue;
    RETURN_IF_ERROR(Annotate(CompareEmbeddings(product), product.name + ", as embeddings"));
  }
  // This compares the plain path's smaller batches with its largest.
  return CompareWithPlain(kSmallBatch);
}

absl::Status ProductCheck::ComparePlainWithReference(Product& product) {
  const bool is_vocabulary = product.out_dtype == DType::kF32 && product.outputs > kManyOutputs;
  const int rows = is_vocabulary ? kLargestVocabularyBatch : kLargestBatch;
  ASSIGN_OR_RETURN(HostMatrix plain, Multiply(gpu_, *product.matrix,
                                              {rows, product.outputs, product.inputs,
                                               product.experts, product.out_dtype}));
  ASSIGN_OR_RETURN(const HostMatrix expected,
                   Multiply(reference_, *product.sample,
                            {rows, kSampledOutputs, product.inputs, product.experts, DType::kF32}));
  HostMatrix sampled(rows, kSampledOutputs);
  for (int row = 0; row < rows; ++row) {
    std::ranges::transform(product.sampled_outputs, sampled.Row(row),
                           [&](int output) { return plain.Row(row)[output]; });
  }
  product.plain = std::move(plain);
  return RequireNear(sampled, expected, kTolerance);
}

absl::Status ProductCheck::CompareEmbeddings(const Product& product) const {
  std::vector<TokenId> all(kSampledOutputs);
  std::iota(all.begin(), all.end(), 0);
  ASSIGN_OR_RETURN(const HostMatrix actual, LookUp(gpu_, *product.matrix, product.outputs,
                                                   product.inputs, product.sampled_outputs));
  ASSIGN_OR_RETURN(const HostMatrix expected,
                   LookUp(reference_, *product.sample, kSampledOutputs, product.inputs, all));
  return RequireNear(actual, expected, kTolerance);
}

absl::Status ProductCheck::CompareWithPlain(int max_rows) const {
  for (const Product& product : products_) {
    RETURN_IF_ERROR(Annotate(CompareWithPlain(product, max_rows), product.name));
  }
  return absl::OkStatus();
}

absl::Status ProductCheck::CompareWithPlain(const Product& product, int max_rows) const {
  const HostMatrix& plain = product.plain.value();
  for (const int batch : kBatches) {
    if (batch > max_rows) break;
    const int rows = std::min(batch, plain.rows);
    ASSIGN_OR_RETURN(const HostMatrix actual, Multiply(gpu_, *product.matrix,
                                                       {rows, product.outputs, product.inputs,
                                                        product.experts, product.out_dtype}));
    RETURN_IF_ERROR(RequireNear(actual, plain, kTolerance));
  }
  return absl::OkStatus();
}

}  // namespace shardwell

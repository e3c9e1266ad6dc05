#include "worker/model/pooler.h"

#include <algorithm>

#include "base/status.h"

namespace shardwell {

absl::Status Pooler::Load(const Vocabulary& vocabulary, TensorLoader& loader) {
  if (options_.labels > 0) {
    ASSIGN_OR_RETURN(classifier_,
                     loader.LoadMatrix({Replicated("score", options_.labels, config_.hidden_size)},
                                       {.role = MatrixRole::kUnrounded, .makes_logits = true}));
  } else if (!options_.label_tokens.empty()) {
    ASSIGN_OR_RETURN(classifier_, vocabulary.LoadRowsOf(options_.label_tokens, loader));
  }
  return absl::OkStatus();
}

absl::Status Pooler::Allocate(int max_tokens) {
  const BackendTraits traits = backend_.traits();
  const int rows = std::min(traits.logit_rows, max_tokens);
  ASSIGN_OR_RETURN(rows_, backend_.Allocate(sizeof(int32_t) * rows));
  ASSIGN_OR_RETURN(states_,
                   AllocateView(backend_, rows, config_.hidden_size, traits.activation_dtype));
  if (classifier_ == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(logits_, AllocateView(backend_, rows, outputs(), DType::kF32));
  return absl::OkStatus();
}

absl::Status Pooler::ReadStates(View hidden_states, std::span<const int32_t> rows,
                                absl::FunctionRef<void(const float* state)> take) {
  auto* const from = static_cast<int32_t*>(rows_.get());
  for (size_t first = 0; first < rows.size(); first += max_rows()) {
    const int count = std::min(max_rows(), static_cast<int>(rows.size() - first));
    const View gathered = states_.view.Rows({0, count});
    backend_.Upload(&rows[first], from, sizeof(int32_t) * count);
    backend_.CopyRows(hidden_states, {.count = count, .from = from}, gathered);
    ASSIGN_OR_RETURN(const HostMatrix states, DownloadMatrix(backend_, gathered));
    for (int row = 0; row < count; ++row) take(states.Row(row));
  }
  return absl::OkStatus();
}

absl::StatusOr<HostMatrix> Pooler::Finish(HostMatrix pooled) {
  if (classifier_ == nullptr) return pooled;
  HostMatrix all_logits(pooled.rows, outputs());
  for (int first = 0; first < pooled.rows; first += max_rows()) {
    HostMatrix states(std::min(max_rows(), pooled.rows - first), pooled.cols);
    std::copy_n(pooled.Row(first), states.values.size(), states.values.begin());
    const View in = states_.view.Rows({0, states.rows});
    const View out = logits_.view.Rows({0, states.rows});
    UploadMatrix(backend_, states, in);
    backend_.MatMul(in, *classifier_, out);
    if (options_.labels == 0 && config_.logit_cap > 0) backend_.CapLogits(config_.logit_cap, out);
    ASSIGN_OR_RETURN(const HostMatrix logits, DownloadMatrix(backend_, out));
    std::ranges::copy(logits.values, all_logits.Row(first));
  }
  return all_logits;
}

}  // namespace shardwell

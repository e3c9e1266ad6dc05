#include "worker/model/mtp_module.h"

#include <vector>

#include "base/status.h"

namespace shardwell {

absl::Status MtpModule::Load(const std::string& prefix, TensorLoader& loader) {
  const int hidden = shared_.config.hidden_size;
  const TensorNames::Mtp& names = shared_.config.tensors.mtp;
  ASSIGN_OR_RETURN(embedding_norm_, loader.LoadNorm(prefix + names.embedding_norm, hidden));
  ASSIGN_OR_RETURN(state_norm_, loader.LoadNorm(prefix + names.hidden_norm, hidden));
  ASSIGN_OR_RETURN(
      eh_proj_, loader.LoadMatrix({Replicated(prefix + names.projection, hidden, 2 * hidden)}, {}));
  ASSIGN_OR_RETURN(layer_,
                   shared_.sublayers.LoadLayer(prefix + names.layer, config_.layer, loader));
  ASSIGN_OR_RETURN(final_norm_, loader.LoadNorm(prefix + names.final_norm, hidden));
  return absl::OkStatus();
}

absl::Status MtpModule::LoadDraftProjection(const Sharding& sharding, TensorLoader& model_loader) {
  const std::span<const TokenId> tokens = config_.draft_tokens;
  // The draft tokens are shared among the ranks, and each rank needs at least one.
  if (tokens.size() < sharding.size) return absl::OkStatus();
  const Range share = sharding.Share(static_cast<int>(tokens.size()));
  ASSIGN_OR_RETURN(draft_projection_, shared_.vocabulary.LoadRowsOf(
                                          tokens.subspan(share.begin, share.size()), model_loader));
  return absl::OkStatus();
}

absl::Status MtpModule::Allocate(const BatchLimits& limits) {
  Backend& backend = shared_.backend;
  const BackendTraits traits = backend.traits();
  ASSIGN_OR_RETURN(source_rows_, backend.Allocate(sizeof(HiddenStates::Row) * limits.tokens));
  ASSIGN_OR_RETURN(destination_rows_, backend.Allocate(sizeof(HiddenStates::Row) * limits.tokens));
  ASSIGN_OR_RETURN(inputs_, AllocateView(backend, limits.tokens, 2 * shared_.config.hidden_size,
                                         traits.activation_dtype));
  if (draft_projection_ == nullptr) return absl::OkStatus();
  const auto count = static_cast<int>(config_.draft_tokens.size());
  std::vector<int32_t> columns(shared_.config.vocab_size, -1);
  for (int i = 0; i < count; ++i) columns[config_.draft_tokens[i]] = i;
  ASSIGN_OR_RETURN(draft_columns_, UploadArray<int32_t>(backend, columns));
  ASSIGN_OR_RETURN(draft_logits_, AllocateView(backend, traits.logit_rows, count, DType::kF32));
  return absl::OkStatus();
}

const int32_t* MtpModule::Upload(std::span<const HiddenStates::Row> rows,
                                 const Buffer& list) const {
  shared_.backend.Upload(rows.data(), list.get(), rows.size_bytes());
  return static_cast<const int32_t*>(list.get());
}

void MtpModule::SetInputStates(std::span<const HiddenStates::Row> rows) {
  Upload(rows, source_rows_);
}

void MtpModule::CopyStates(std::span<const HiddenStates::Row> from,
                           std::span<const HiddenStates::Row> to) {
  const RowMoves moves{.count = static_cast<int>(from.size()),
                       .from = Upload(from, source_rows_),
                       .to = Upload(to, destination_rows_)};
  const View states = shared_.hidden_states.all();
  shared_.backend.CopyRows(states, moves, states);
}

// It borrows the residual stream to norm the two halves of the input.
absl::StatusOr<Residual> MtpModule::ProjectInputs(const Pass& pass) {
  const int hidden = shared_.config.hidden_size;
  const View inputs = inputs_.view.Rows(pass.rows());
  Residual residual = shared_.residuals.For(pass.batch.tokens);
  RETURN_IF_ERROR(shared_.vocabulary.Embed(pass, residual));
  residual.Norm(embedding_norm_.get(), inputs.Columns({0, hidden}));

  const RowMoves input_states{.count = pass.batch.tokens,
                              .from = static_cast<const int32_t*>(source_rows_.get())};
  pass.backend.CopyRows(shared_.hidden_states.all(), input_states, residual.delta());
  residual.StartFromDelta();
  residual.Norm(state_norm_.get(), inputs.Columns({hidden, 2 * hidden}));

  pass.backend.MatMul(inputs, *eh_proj_, residual.delta());
  residual.StartFromDelta();
  return residual;
}

// The module has one layer, so its KV needs neither that layer's attention nor its feed-forward.
absl::Status MtpModule::WriteCache(const Pass& pass) {
  layer_.mixer->BeginPass(pass);
  ASSIGN_OR_RETURN(Residual residual, ProjectInputs(pass));
  layer_.mixer->WriteCache(pass, layer_.mixer_index, residual.Norm(layer_.mixer_norm.get()));
  return absl::OkStatus();
}

void MtpModule::Plan(std::span<const Range> runs) { layer_.mixer->Plan({runs}); }

absl::Status MtpModule::Forward(const Pass& pass) {
  layer_.mixer->BeginPass(pass);
  ASSIGN_OR_RETURN(Residual residual, ProjectInputs(pass));
  RETURN_IF_ERROR(RunLayer(layer_, pass, residual));
  residual.Norm(final_norm_.get(), shared_.hidden_states.OfPass(pass.batch.tokens));
  return absl::OkStatus();
}

absl::StatusOr<View> MtpModule::Logits(int count, Collective& collective) {
  Vocabulary& vocabulary = shared_.vocabulary;
  const View states = shared_.hidden_states.OfPass(count);
  if (draft_projection_ == nullptr) return vocabulary.Logits(states, nullptr, count, collective);
  const View draft_logits = draft_logits_.view.Rows({0, count});
  RETURN_IF_ERROR(
      vocabulary.Project(states, nullptr, *draft_projection_, draft_logits, collective));
  // Sampling noise goes by a token's column, and a draft must get the noise that the model's own
  // sample will. So each logit moves to its token's column of the whole vocabulary.
  const View logits = vocabulary.logits_buffer().Rows({0, count});
  shared_.backend.SpreadLogits(draft_logits, draft_columns_.get(), logits);
  return logits;
}

absl::Status MtpModule::SampleRows(std::span<const SampleRow> rows, std::span<Sample> out,
                                   Collective& collective) {
  const auto count = static_cast<int>(rows.size());
  if (draft_projection_ == nullptr) {
    return shared_.vocabulary.SampleRows(shared_.hidden_states.OfPass(count), nullptr, rows, out,
                                         collective);
  }
  ASSIGN_OR_RETURN(const View logits, Logits(count, collective));
  return shared_.backend.SampleRows(logits, rows, out);
}

Cost MtpModule::cost() const {
  const double hidden = shared_.config.hidden_size;
  const size_t tokens =
      config_.draft_tokens.empty() ? shared_.config.vocab_size : config_.draft_tokens.size();
  Cost cost = shared_.sublayers.CostOf(config_.layer);
  cost.weights += hidden * (2 * hidden + static_cast<double>(tokens));
  return cost;
}

}  // namespace shardwell

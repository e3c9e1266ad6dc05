#include "worker/model/decoder.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell {

Decoder::Decoder(ModelConfig config, Sharding sharding, ModelWeights weights, Backend& backend)
    : config_(std::move(config)),
      sharding_(sharding),
      weights_(std::move(weights)),
      backend_(backend) {}

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(ModelConfig config, Sharding sharding,
                                                         ModelWeights weights, DType kv_dtype,
                                                         const BatchLimits& limits,
                                                         Backend& backend) {
  std::unique_ptr<Decoder> self(
      new Decoder(std::move(config), sharding, std::move(weights), backend));
  RETURN_IF_ERROR(self->layers_.Allocate(kv_dtype, limits));
  if (self->has_head()) RETURN_IF_ERROR(self->AllocateHead(limits));
  RETURN_IF_ERROR(self->Allocate(limits));
  return self;
}

absl::Status Decoder::Allocate(const BatchLimits& limits) {
  const int hidden = config_.hidden_size;
  const int share = sharding_.size > 1 ? CeilDiv(config_.vocab_size, sharding_.size) : 1;
  const int rows = std::min(backend_.traits().logit_rows, limits.tokens);
  const DType narrow = backend_.traits().activations;
  ASSIGN_OR_RETURN(states_,
                   AllocateView(backend_, first_pass_state_ + limits.tokens, hidden, narrow));
  ASSIGN_OR_RETURN(picked_, AllocateView(backend_, rows, hidden, narrow));
  ASSIGN_OR_RETURN(own_logits_, AllocateView(backend_, rows, share, DType::kF32));
  ASSIGN_OR_RETURN(logits_, AllocateView(backend_, rows, config_.vocab_size, DType::kF32));
  return absl::OkStatus();
}

absl::Status Decoder::AllocateHead(const BatchLimits& limits) {
  const BackendTraits traits = backend_.traits();
  first_pass_state_ = 1 + limits.sequences;
  ASSIGN_OR_RETURN(state_rows_, backend_.Allocate(2 * sizeof(StateRow) * limits.tokens));
  ASSIGN_OR_RETURN(
      joined_, AllocateView(backend_, limits.tokens, 2 * config_.hidden_size, traits.activations));
  if (weights_.mtp->head == nullptr) return absl::OkStatus();
  const auto count = static_cast<int>(config_.draft_tokens.size());
  std::vector<int32_t> columns(config_.vocab_size, -1);
  for (int i = 0; i < count; ++i) columns[config_.draft_tokens[i]] = i;
  ASSIGN_OR_RETURN(draft_columns_, UploadArray<int32_t>(backend_, columns));
  ASSIGN_OR_RETURN(draft_logits_, AllocateView(backend_, traits.logit_rows, count, DType::kF32));
  return absl::OkStatus();
}

absl::Status Decoder::Rehearse(Collective& collective) {
  const std::vector<Range> shares = sharding_.SharesByRank(config_.vocab_size);
  for (int rows = states_.view.rows - first_pass_state_; rows > 0; rows /= 4) {
    const Range some{0, std::min(rows, logit_rows())};
    const View own = own_logits_.view.Rows(some).Columns({0, shares[sharding_.rank].size()});
    RETURN_IF_ERROR(collective.AllReduce(layers_.delta(rows)));
    RETURN_IF_ERROR(collective.AllGather(own, logits_.view.Rows(some), shares));
  }
  return backend_.Await();
}

View Decoder::PassStates(int tokens) const {
  return states_.view.Rows({first_pass_state_, first_pass_state_ + tokens});
}

int32_t* Decoder::Rows(int list) const {
  return static_cast<int32_t*>(state_rows_.get()) + ptrdiff_t{list} * joined_.view.rows;
}

void Decoder::SetRows(int list, std::span<const StateRow> rows) {
  if (!rows.empty()) backend_.Upload(rows.data(), Rows(list), rows.size_bytes());
}

void Decoder::Plan(std::span<const Range> runs, std::span<const StateRow> states) {
  layers_.Plan(LayerClass::kFull, runs);
  layers_.Plan(LayerClass::kWindow, runs);
  SetRows(0, states);
}

absl::Status Decoder::Forward(const Pass& pass) {
  layers_.Turn(LayerClass::kFull, pass.batch);
  layers_.Turn(LayerClass::kWindow, pass.batch);
  RETURN_IF_ERROR(layers_.Embed(*weights_.embedding, pass));
  for (const LayerWeights& layer : weights_.layers) {
    layers_.Store(layer, pass);
    RETURN_IF_ERROR(layers_.Finish(layer, pass));
  }
  layers_.Norm(weights_.final_norm, PassStates(pass.batch.tokens));
  return has_head() ? StoreHead(pass) : absl::OkStatus();
}

// The head has one layer, so its KV needs neither its attention nor its MLP.
absl::Status Decoder::StoreHead(const Pass& pass) {
  const MtpWeights& mtp = *weights_.mtp;
  const int tokens = pass.batch.tokens;
  const int hidden = config_.hidden_size;
  const View joined = joined_.view.Rows({0, tokens});
  layers_.Turn(LayerClass::kDraft, pass.batch);
  RETURN_IF_ERROR(layers_.Embed(*weights_.embedding, pass));
  layers_.Norm(mtp.embedding_norm, joined.Columns({0, hidden}));
  backend_.CopyRows(states_.view, {.count = tokens, .from = Rows(0)}, layers_.delta(tokens));
  layers_.StartFromDelta();
  layers_.Norm(mtp.state_norm, joined.Columns({hidden, 2 * hidden}));
  backend_.MatMul(joined, *mtp.join, layers_.delta(tokens));
  layers_.StartFromDelta();
  layers_.Store(mtp.layer, pass);
  return absl::OkStatus();
}

void Decoder::PlanDraft(std::span<const Range> runs, std::span<const StateRow> states) {
  layers_.Plan(LayerClass::kDraft, runs);
  SetRows(0, states);
}

absl::Status Decoder::Draft(const Pass& pass) {
  RETURN_IF_ERROR(StoreHead(pass));
  RETURN_IF_ERROR(layers_.Finish(weights_.mtp->layer, pass));
  layers_.Norm(weights_.mtp->final_norm, PassStates(pass.batch.tokens));
  return absl::OkStatus();
}

void Decoder::CopyStates(std::span<const StateRow> from, std::span<const StateRow> to) {
  SetRows(0, from);
  SetRows(1, to);
  backend_.CopyRows(states_.view, {static_cast<int>(from.size()), Rows(0), Rows(1)}, states_.view);
}

absl::Status Decoder::Project(const int32_t* tokens, const Matrix& head, View out,
                              Collective& collective) {
  const View picked = picked_.view.Rows({0, out.rows});
  backend_.CopyRows(PassStates(0), {.count = out.rows, .from = tokens}, picked);
  if (sharding_.size == 1) {
    backend_.MatMul(picked, head, out);
  } else {
    View own = own_logits_.view.Rows({0, out.rows}).Columns({0, sharding_.Share(out.cols).size()});
    own.stride = RoundUp(CeilDiv(out.cols, sharding_.size), backend_.traits().row_alignment);
    backend_.MatMul(picked, head, own);
    RETURN_IF_ERROR(collective.AllGather(own, out, sharding_.SharesByRank(out.cols)));
  }
  if (config_.logit_cap > 0) backend_.CapLogits(config_.logit_cap, out);
  return absl::OkStatus();
}

absl::StatusOr<View> Decoder::Logits(const int32_t* tokens, int count, Collective& collective) {
  const View logits = logits_.view.Rows({0, count});
  RETURN_IF_ERROR(Project(tokens, *weights_.head, logits, collective));
  return logits;
}

// They are spread over the whole vocabulary, so that a draft gets its token's own noise.
absl::StatusOr<View> Decoder::DraftLogits(int count, Collective& collective) {
  if (weights_.mtp->head == nullptr) return Logits(nullptr, count, collective);
  const View few = draft_logits_.view.Rows({0, count});
  const View logits = logits_.view.Rows({0, count});
  RETURN_IF_ERROR(Project(nullptr, *weights_.mtp->head, few, collective));
  backend_.SpreadLogits(few, draft_columns_.get(), logits);
  return logits;
}

}  // namespace shardwell

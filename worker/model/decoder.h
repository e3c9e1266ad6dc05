#ifndef SHARDWELL_WORKER_MODEL_DECODER_H_
#define SHARDWELL_WORKER_MODEL_DECODER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/layers.h"

namespace shardwell {

// Raise when a change to the decoder makes stored KV wrong: it retires every stored block.
inline constexpr int kModelRevision = 1;

// One rank's part of the transformer, for every family, and of its MTP head. After Create it
// allocates nothing and reads nothing back from the backend.
//
// The head's row for a token takes the state that predicted it, and stands at the token's position.
// So the head's page, like the model's, depends only on the tokens up to its end.
class Decoder {
 public:
  // Where a state is: among those of the last pass, or kept for a slot.
  enum class StateRow : int32_t {};
  static constexpr StateRow kNoState{0};  // Zeros, for the first token of all.
  static StateRow KeptState(int slot) { return StateRow{1 + slot}; }
  StateRow PassState(int token) const { return StateRow{first_pass_state_ + token}; }

  static absl::StatusOr<std::unique_ptr<Decoder>> Create(ModelConfig config, Sharding sharding,
                                                         ModelWeights weights, DType kv_dtype,
                                                         const BatchLimits& limits,
                                                         Backend& backend);

  // Runs each collective at sizes from the least to the most, on whatever the buffers hold. NCCL
  // connects an algorithm at its first use, and a failure then should not wait for a request.
  absl::Status Rehearse(Collective& collective);

  // Before each Forward, or replay of one. `runs` has the positions of the batch's sequences. A
  // head needs the state before each token, which may be one that this pass will make.
  void Plan(std::span<const Range> runs, std::span<const StateRow> states = {});
  // Writes the batch's KV to the pools, the head's included, and keeps each token's final state.
  absl::Status Forward(const Pass& pass);

  // The same for the head alone, whose states then take the place of the model's.
  void PlanDraft(std::span<const Range> runs, std::span<const StateRow> states);
  absl::Status Draft(const Pass& pass);

  // The logits, over the whole vocabulary and equal on every rank, of `count` tokens of the last
  // pass. `tokens` is in the backend's memory, or null for the first ones. The view lasts until the
  // next call.
  absl::StatusOr<View> Logits(const int32_t* tokens, int count, Collective& collective);
  absl::StatusOr<View> DraftLogits(int count, Collective& collective);

  // The final states of the first `tokens` tokens of the last pass.
  View PassStates(int tokens) const;
  void CopyStates(std::span<const StateRow> from, std::span<const StateRow> to);

  const ModelConfig& config() const { return config_; }
  const Sharding& sharding() const { return sharding_; }
  const ModelWeights& weights() const { return weights_; }
  bool has_head() const { return weights_.mtp.has_value(); }
  const ByClass<KvShape>& kv_shapes() const { return layers_.kv_shapes(); }
  // The most that one call of Logits takes.
  int logit_rows() const { return logits_.view.rows; }

 private:
  Decoder(ModelConfig config, Sharding sharding, ModelWeights weights, Backend& backend);

  absl::Status Allocate(const BatchLimits& limits);
  absl::Status AllocateHead(const BatchLimits& limits);
  // Uploads one of the two lists.
  void SetRows(int list, std::span<const StateRow> rows);
  int32_t* Rows(int list) const;
  absl::Status StoreHead(const Pass& pass);
  // `head` has this rank's share of the columns of `out`.
  absl::Status Project(const int32_t* tokens, const Matrix& head, View out, Collective& collective);

  const ModelConfig config_;
  const Sharding sharding_;
  const ModelWeights weights_;
  Backend& backend_;
  Layers layers_{config_, sharding_, backend_};
  int first_pass_state_ = 0;
  OwnedView states_;
  OwnedView picked_;
  OwnedView own_logits_;  // As wide as any rank's. A group of one has no use for it.
  OwnedView logits_;
  // For the head.
  Buffer state_rows_;
  OwnedView joined_;
  OwnedView draft_logits_;
  std::shared_ptr<const int32_t> draft_columns_;  // By token id.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DECODER_H_

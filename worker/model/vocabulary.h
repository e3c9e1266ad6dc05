// The two ends of the model: the embedding table, and the output projection (`lm_head`) that gives
// logits. Each rank holds the rows of a share of the tokens.
#ifndef SHARDWELL_WORKER_MODEL_VOCABULARY_H_
#define SHARDWELL_WORKER_MODEL_VOCABULARY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "worker/model/pass.h"
#include "worker/model/residual.h"
#include "worker/model/sharding.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

class Vocabulary {
 public:
  // The references must outlive this.
  Vocabulary(const ModelConfig& config, const Sharding& sharding, Backend& backend)
      : config_(config), sharding_(sharding), backend_(backend) {}

  absl::Status Load(const TensorNames::Root& root, TensorLoader& loader);
  // After Load, loads this rank's share of the output projection's rows for `tokens`, as a matrix
  // for Project.
  absl::StatusOr<std::unique_ptr<Matrix>> LoadRowsOf(std::span<const TokenId> tokens,
                                                     TensorLoader& loader) const;
  absl::Status Allocate(int max_tokens);

  // Starts the residual stream from the embeddings of the batch's tokens.
  absl::Status Embed(const Pass& pass, Residual& residual) const;

  // Returns the logits of `count` rows of `hidden_states`, over the whole vocabulary and equal on
  // every rank. `rows` is in the backend's memory, or is null for the first rows. The result lasts
  // until the next call.
  absl::StatusOr<View> Logits(View hidden_states, const int32_t* rows, int count,
                              Collective& collective);
  // The same for any projection whose outputs are split among the ranks. It fills `out`.
  absl::Status Project(View hidden_states, const int32_t* rows, const Matrix& projection, View out,
                       Collective& collective);

  // Gathers whatever the buffers hold, in a message of the size that `count` rows of logits make.
  absl::Status WarmUpGather(int count, Collective& collective);

  // The buffer that Logits fills. One call takes at most as many rows as it has.
  View logits_buffer() const { return logits_.view; }

 private:
  const ModelConfig& config_;
  const Sharding& sharding_;
  Backend& backend_;
  std::optional<Slice> lm_head_slice_;
  std::shared_ptr<Matrix> lm_head_;
  std::shared_ptr<Matrix> embedding_;  // In a model with tied embeddings, this is lm_head_.
  OwnedView gathered_states_;
  OwnedView own_logits_;  // It is as wide as the largest share of any rank.
  OwnedView logits_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_VOCABULARY_H_

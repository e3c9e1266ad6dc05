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
  // The references must outlive this. Without `gives_logits`, it has no output projection, and
  // only embeds.
  Vocabulary(const ModelConfig& config, const Sharding& sharding, Backend& backend,
             bool gives_logits)
      : config_(config), sharding_(sharding), backend_(backend), gives_logits_(gives_logits) {}

  absl::Status Load(const TensorNames::Root& root, TensorLoader& loader);
  // After Load, loads the output projection's rows for `tokens` as a matrix.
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

  // Samples from the Logits of such rows, as Backend::SampleRows does. GPU ranks gather the logits
  // of only those rows that they cannot sample from their shares.
  absl::Status SampleRows(View hidden_states, const int32_t* rows,
                          std::span<const SampleRow> sample_rows, std::span<Sample> out,
                          Collective& collective);

  // Gathers whatever the buffers hold, in a message of the size that `count` rows of logits make.
  absl::Status WarmUpGather(int count, Collective& collective);

  // The buffer that Logits fills. One call takes at most as many rows as it has.
  View logits_buffer() const { return logits_.view; }

 private:
  bool samples_shares() const { return sharding_.size > 1 && backend_.traits().has_collectives; }
  // Computes this rank's share of what Project writes to `out`. A group of one writes it there.
  View ProjectShare(View hidden_states, const int32_t* rows, const Matrix& projection, View out);
  // Gathers the `chosen` rows of the shares `own`, and samples those.
  absl::Status GatherAndSample(View own, std::span<const int32_t> chosen,
                               std::span<const SampleRow> sample_rows, std::span<Sample> out,
                               Collective& collective);

  const ModelConfig& config_;
  const Sharding& sharding_;
  Backend& backend_;
  const bool gives_logits_;
  std::optional<Slice> lm_head_slice_;
  std::shared_ptr<Matrix> lm_head_;
  std::shared_ptr<Matrix> embedding_;  // In a model with tied embeddings, this is lm_head_.
  OwnedView gathered_states_;
  // It is as wide as the largest share of any rank. If samples_shares(), it has twice the rows, so
  // that GatherAndSample can copy the chosen ones behind the others.
  OwnedView own_logits_;
  Buffer chosen_rows_;
  OwnedView logits_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_VOCABULARY_H_

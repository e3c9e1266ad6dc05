// The multi-token-prediction (MTP) module of DeepSeek-V3 and GLM: one more transformer layer, which
// guesses the token after the next.
#ifndef SHARDWELL_WORKER_MODEL_MTP_MODULE_H_
#define SHARDWELL_WORKER_MODEL_MTP_MODULE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "worker/model/hidden_states.h"
#include "worker/model/layer.h"
#include "worker/model/sublayers.h"
#include "worker/model/vocabulary.h"

namespace shardwell {

// One rank's share of the module. Its input for a token is that token's embedding, joined with the
// hidden state that predicted the token. Its KV for that input stands at the token's own position.
// So its pages, like the model's, depend only on the tokens up to their end, and can be shared.
class MtpModule {
 public:
  // The parts of the decoder that the module uses too. They must outlive it.
  struct Shared {
    const ModelConfig& config;
    Backend& backend;
    Sublayers& sublayers;
    Vocabulary& vocabulary;
    const ResidualBuffers& residuals;
    const HiddenStates& hidden_states;
  };

  explicit MtpModule(const Shared& shared) : shared_(shared), config_(*shared.config.mtp) {}

  // Loads the module's own tensors, whose names start with `prefix`.
  absl::Status Load(const std::string& prefix, TensorLoader& loader);
  // Loads the model's output projection for just the tokens that the module may draft, which makes
  // drafting cheaper. Without this call, the module uses the whole projection.
  absl::Status LoadDraftProjection(const Sharding& sharding, TensorLoader& model_loader);
  absl::Status Allocate(const BatchLimits& limits);

  // Names the hidden state that predicted each token of the next pass, outside any graph. If that
  // is a pass of the model, a state may be one that the pass itself will compute.
  void SetInputStates(std::span<const HiddenStates::Row> rows);
  // Writes the module's KV for a batch that the model has just run.
  absl::Status WriteCache(const Pass& pass);

  // These two run the module alone, and are like the Decoder's. Its hidden states replace the
  // model's.
  void Plan(std::span<const Range> runs);
  absl::Status Forward(const Pass& pass);
  // Returns the logits of the first `count` tokens of the last Forward, as Vocabulary::Logits does.
  absl::StatusOr<View> Logits(int count, Collective& collective);
  // Samples from the logits of such tokens, one for each of `rows`.
  absl::Status SampleRows(std::span<const SampleRow> rows, std::span<Sample> out,
                          Collective& collective);

  // Copies each hidden state in `from` to the row at the same index in `to`.
  void CopyStates(std::span<const HiddenStates::Row> from, std::span<const HiddenStates::Row> to);

  // Returns the cost of drafting one token.
  Cost cost() const;

 private:
  // Returns the residual stream that enters the module's layer.
  absl::StatusOr<Residual> ProjectInputs(const Pass& pass);
  // Uploads `rows` to `list`, and returns it as the backend reads it.
  const int32_t* Upload(std::span<const HiddenStates::Row> rows, const Buffer& list) const;

  const Shared shared_;
  const MtpConfig& config_;
  Vector embedding_norm_;
  Vector state_norm_;
  std::unique_ptr<Matrix> eh_proj_;  // It is whole on every rank.
  Layer layer_;
  Vector final_norm_;

  // Lists of HiddenStates::Row in the backend's memory.
  Buffer source_rows_;
  Buffer destination_rows_;
  OwnedView inputs_;  // Each token's normed embedding, followed by its normed hidden state.

  // These three are null or empty without LoadDraftProjection.
  std::unique_ptr<Matrix> draft_projection_;
  OwnedView draft_logits_;
  std::shared_ptr<const int32_t> draft_columns_;  // Each token's column of draft_logits_, or -1.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_MTP_MODULE_H_

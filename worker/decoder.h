#ifndef SHARDWELL_WORKER_DECODER_H_
#define SHARDWELL_WORKER_DECODER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/model_config.h"
#include "kernels/accelerator.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "worker/model_weights.h"
#include "worker/sharding.h"

namespace shardwell {

// Raise when a change to the decoder makes stored KV wrong: it retires every stored block.
inline constexpr int kModelRevision = 1;

// One rank's part of the transformer, for every family. After Create it allocates nothing and reads
// nothing back from the backend.
class Decoder {
 public:
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(ModelConfig config, Sharding sharding,
                                                         ModelWeights weights, DType kv_dtype,
                                                         const BatchLimits& limits,
                                                         Backend& backend);

  // Runs each collective at sizes from the least to the most, on whatever the buffers hold. NCCL
  // connects an algorithm at its first use, and a failure then should not wait for a request.
  absl::Status Rehearse(Collective& collective);

  // Before each Forward, or replay of one. `runs` has the positions of the batch's sequences.
  void Plan(std::span<const Range> runs);

  // Writes the batch's KV to the pool, and keeps each token's final state.
  absl::Status Forward(const BatchView& batch, KvPool& pool, Collective& collective);

  // The logits, over the whole vocabulary and equal on every rank, of `count` tokens of the last
  // batch. `tokens` is in the backend's memory. The view lasts until the next call.
  absl::StatusOr<View> Logits(const int32_t* tokens, int count, Collective& collective);

  const ModelConfig& config() const { return config_; }
  const KvShape& kv_shape() const { return kv_shape_; }
  // The most that one call of Logits takes.
  int logit_rows() const { return logits_.rows; }

 private:
  struct Scratch {
    View angles;
    View residual;
    View normed;
    View delta;  // What a mixer or MLP adds to the residual.
    View qkv;
    View attended;
    View gate_up;
    View activated;
  };

  Decoder(ModelConfig config, Sharding sharding, ModelWeights weights, Backend& backend);

  absl::Status AllocateScratch(int max_tokens);
  View OwnLogits(int rows) const;
  AttentionLayer AttentionOf(int index) const;
  void Attend(int index, const BatchView& batch, const Scratch& s, KvPool& pool);
  void FeedForward(const LayerWeights& layer, const Scratch& s);

  const ModelConfig config_;
  const Sharding sharding_;
  const ModelWeights weights_;
  Backend& backend_;
  KvShape kv_shape_;
  std::map<int, std::unique_ptr<AttentionPlan>> plans_;  // By window. None without an accelerator.
  std::vector<Buffer> buffers_;
  Scratch scratch_;
  View picked_;
  View own_logits_;  // As wide as any rank's. In a group of one, there is only logits_.
  View logits_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DECODER_H_

// One rank's share of a decoder-only transformer, for every family of model.
#ifndef SHARDWELL_WORKER_MODEL_DECODER_H_
#define SHARDWELL_WORKER_MODEL_DECODER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/weights.h"
#include "model/model_config.h"
#include "worker/model/adapter_slots.h"
#include "worker/model/hidden_states.h"
#include "worker/model/kv_cache.h"
#include "worker/model/layer.h"
#include "worker/model/mtp_module.h"
#include "worker/model/pooler.h"
#include "worker/model/sharding.h"
#include "worker/model/sublayers.h"
#include "worker/model/vocabulary.h"

namespace shardwell {

// Raise this when a change to the decoder makes stored KV wrong. Every stored block then misses.
inline constexpr int kModelRevision = 1;

struct WeightSources {
  const WeightSource& model;
  const WeightSource* mtp = nullptr;  // Null unless the MTP module has a checkpoint of its own.
};

struct DecoderOptions {
  // The room for LoRA adapters.
  int adapter_slots = 0;
  int max_adapter_rank = 0;
  // If this is set, the decoder has a Pooler, and gives no logits.
  std::optional<Pooler::Options> pooler;
};

// Construct it, Load its weights, and Allocate its buffers. After that it allocates nothing and
// reads nothing back from the backend, so a graph can capture Forward. It is used on the backend's
// thread.
class Decoder {
 public:
  // `backend` must outlive the decoder.
  Decoder(ModelConfig config, Sharding sharding, Backend& backend, DecoderOptions options = {});
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Loads only this rank's slices. A tensor that is missing or misshapen is an error, and so is one
  // of no known use outside the MTP module. `observer`, unless it is null, sees each matrix.
  absl::Status Load(const WeightSources& sources, WeightFormat format,
                    const MatrixObserver& observer = nullptr);
  absl::Status Allocate(DType kv_dtype, const BatchLimits& limits);

  // Runs each collective at sizes from the largest to the smallest, on whatever the buffers hold.
  // NCCL connects an algorithm at its first use, and a failure then should not wait for a request.
  absl::Status WarmUpCollectives(Collective& collective);

  // Call this before each Forward, or each replay of one, and outside any graph. The first two
  // arguments are as in PassPlan. `token_adapters` is as in LoraKernels::Plan, or is empty if no
  // token has an adapter. Forward then queues none of LoRA's kernels.
  void Plan(std::span<const Range> runs, std::span<const StateRun> states = {},
            std::span<const int32_t> token_adapters = {});
  // Computes the hidden state of each of the batch's tokens, and writes their KV to the cache. That
  // includes the MTP module's KV, which is right only if MtpModule::SetInputStates came before. A
  // pass whose KV is thrown away may skip that call.
  absl::Status Forward(Pass pass);
  // Applies the accepted drafts of the last pass to the recurrent states, as Mixer describes.
  void AcceptDrafts(const KvCache& cache, std::span<const StateRun> accepted);
  // Returns the logits of `count` tokens of the last pass, as Vocabulary::Logits does. `tokens` has
  // their indexes in the batch, and `count` is at most max_logit_rows().
  absl::StatusOr<View> Logits(const int32_t* tokens, int count, Collective& collective);
  // Samples from the logits of such tokens, one for each of `rows`.
  absl::Status SampleRows(const int32_t* tokens, std::span<const SampleRow> rows,
                          std::span<Sample> out, Collective& collective);

  const ModelConfig& config() const { return config_; }
  const Sharding& sharding() const { return sharding_; }
  // The MTP module, or null if the config has none.
  MtpModule* mtp() const { return mtp_.get(); }
  // These two are null unless the options ask for them. The second is valid after Load.
  Pooler* pooler() const { return pooler_.get(); }
  AdapterSlots* adapters() const { return adapters_.get(); }
  // Returns the cost of one token, without the MTP module.
  Cost cost() const;

  // This is valid after Load. It includes the adapter slots, as if they were full.
  int64_t weight_bytes() const { return weight_bytes_; }
  // These three are valid after Allocate.
  const std::vector<KvCache::Share>& cache_shares() const { return cache_shares_; }
  const HiddenStates& hidden_states() const { return hidden_states_; }
  int max_logit_rows() const { return vocabulary_.logits_buffer().rows; }

 private:
  absl::Status LoadMtpModule(const WeightSource& source, const std::string& prefix,
                             TensorLoader::Options options, TensorLoader& model_loader);

  const ModelConfig config_;
  const Sharding sharding_;
  Backend& backend_;
  const DecoderOptions options_;
  Sublayers sublayers_{config_, sharding_, backend_};
  Vocabulary vocabulary_{config_, sharding_, backend_, /*gives_logits=*/!options_.pooler};
  ResidualBuffers residuals_{config_, backend_};
  HiddenStates hidden_states_;
  std::vector<Mixer*> mixers_;  // Each mixer that layers_ uses, once.
  std::vector<Layer> layers_;
  Vector final_norm_;
  std::unique_ptr<MtpModule> mtp_;
  std::unique_ptr<Pooler> pooler_;
  std::unique_ptr<AdapterSlots> adapters_;
  bool plans_adapters_ = false;  // Whether a token of the planned pass has an adapter.
  std::vector<KvCache::Share> cache_shares_;
  DType sixteen_bit_dtype_ = DType::kBF16;  // The type that the cache would have by default.
  int64_t weight_bytes_ = 0;
  int max_tokens_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DECODER_H_

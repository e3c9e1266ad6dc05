// The indexers of sparse attention, which cache a small key for each token and choose the tokens
// that a query attends to. Every rank computes all of an indexer, so all ranks choose alike.
#ifndef SHARDWELL_WORKER_MODEL_INDEXER_H_
#define SHARDWELL_WORKER_MODEL_INDEXER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "worker/model/cost.h"
#include "worker/model/pass.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

// Holds the indexers of one class of latent attention. The methods are as in Mixer.
class Indexers {
 public:
  // The references must outlive this.
  Indexers(const ModelConfig& config, int attention_class, Backend& backend);

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader);
  // `kernels` must outlive this, and get the choices. `angles` will hold each pass's RoPE angles.
  absl::Status Allocate(LatentKernels& kernels, View angles, int max_tokens);

  // Caches the keys of the batch's tokens.
  void WriteCache(const Pass& pass, int layer, View normed);
  // Chooses each token's keys, after WriteCache. `query_latents` has attention's normed latents of
  // the queries.
  void Choose(const Pass& pass, int layer, View normed, View query_latents);

  Cost cost() const;

 private:
  struct Weights {
    Linear key;
    Vector key_norm;
    Vector key_norm_bias;
    // These two are null unless keys are pooled.
    std::unique_ptr<Matrix> gate;
    Vector gate_offsets;
    Linear queries;
    Linear head_weights;
  };

  const int hidden_size_;
  const int query_rank_;
  const IndexerConfig& indexer_;
  const int cache_class_;
  Backend& backend_;
  std::vector<Weights> layers_;
  LatentKernels* kernels_ = nullptr;
  View angles_;
  OwnedView keys_;
  OwnedView gates_;
  OwnedView queries_;
  OwnedView head_weights_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_INDEXER_H_

// The end of a model under --runner pooling, in place of the logits over the vocabulary.
#ifndef SHARDWELL_WORKER_MODEL_POOLER_H_
#define SHARDWELL_WORKER_MODEL_POOLER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/host_matrix.h"
#include "model/model_config.h"
#include "worker/model/tensor_loader.h"
#include "worker/model/vocabulary.h"

namespace shardwell {

// Brings final hidden states to the host, and gives a classifier's logits for pooled ones. Every
// rank holds the whole classifier, so nothing here is a collective.
class Pooler {
 public:
  // These are as in rank::Pooler. If neither is set, the model is no classifier.
  struct Options {
    int labels = 0;
    std::vector<TokenId> label_tokens;
  };

  // The references must outlive the pooler.
  Pooler(Options options, const ModelConfig& config, Backend& backend)
      : options_(std::move(options)), config_(config), backend_(backend) {}

  // `vocabulary` must have loaded.
  absl::Status Load(const Vocabulary& vocabulary, TensorLoader& loader);
  absl::Status Allocate(int max_tokens);

  // Calls `take` with each of the given `rows` of `hidden_states`, in order.
  absl::Status ReadStates(View hidden_states, std::span<const int32_t> rows,
                          absl::FunctionRef<void(const float* state)> take);

  // Returns the classifier's logits for each row of `pooled`, or else `pooled` as it is.
  absl::StatusOr<HostMatrix> Finish(HostMatrix pooled);

  // The most rows that one operation takes. The methods above take any number.
  int max_rows() const { return states_.view.rows; }

 private:
  int outputs() const {
    return options_.labels > 0 ? options_.labels : static_cast<int>(options_.label_tokens.size());
  }

  const Options options_;
  const ModelConfig& config_;
  Backend& backend_;
  std::unique_ptr<Matrix> classifier_;
  Buffer rows_;
  OwnedView states_;
  OwnedView logits_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_POOLER_H_

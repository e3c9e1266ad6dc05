// Finds where a checkpoint keeps the parts of a model, and which of its tensors have no use.
#ifndef SHARDWELL_WORKER_MODEL_CHECKPOINT_LAYOUT_H_
#define SHARDWELL_WORKER_MODEL_CHECKPOINT_LAYOUT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "model/model_config.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

class CheckpointLayout {
 public:
  // Looks at the tensors that `loader` has. `config` must outlive this.
  CheckpointLayout(const ModelConfig& config, const TensorLoader& loader);

  const TensorNames::Root& root() const { return root_; }
  // These return what comes before the names of one layer's tensors, and of an MTP module's.
  std::string LayerPrefix(size_t layer) const;
  std::string MtpPrefix(int mtp_layer = 0) const;

  // Returns an error if the loader has left a tensor unused, since that may stand for a feature
  // that we would silently leave out. A model that `pools` may leave out its output projections.
  absl::Status RefuseUnusedTensors(const TensorLoader& loader, bool pools) const;

 private:
  bool MayBeUnused(std::string_view name, bool pools) const;

  const ModelConfig& config_;
  const TensorNames::Root root_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_CHECKPOINT_LAYOUT_H_

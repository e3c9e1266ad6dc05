// The projections that give a delta net its inputs. Qwen's form and Kimi's have different ones.
#ifndef SHARDWELL_WORKER_MODEL_DELTA_NET_PROJECTIONS_H_
#define SHARDWELL_WORKER_MODEL_DELTA_NET_PROJECTIONS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

// Holds one rank's projections for all recurrent layers. The methods are as in Mixer.
class DeltaNetProjections {
 public:
  virtual ~DeltaNetProjections() = default;

  virtual absl::Status LoadLayer(const std::string& prefix, TensorLoader& loader) = 0;
  // Returns a layer's whole convolution as [channel][tap]: all queries, all keys and all values.
  virtual absl::StatusOr<std::vector<float>> ReadConvolution(const std::string& prefix,
                                                             TensorLoader& loader) const = 0;
  virtual absl::Status Allocate(int max_tokens) = 0;
  // The result lasts until the next call.
  virtual DeltaNetInputs Run(const Pass& pass, int layer, View normed) = 0;
  // Returns the number of one layer's weights, on all ranks together.
  virtual double weights() const = 0;
};

// The references must outlive the result.
std::unique_ptr<DeltaNetProjections> MakeDeltaNetProjections(const ModelConfig& config,
                                                             const DeltaNetShape& shape,
                                                             Backend& backend);

// Returns a rank's queries, keys and values among the channels of the whole convolution.
std::vector<Range> OwnChannels(const DeltaNetConfig& net, const DeltaNetShape& shape);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DELTA_NET_PROJECTIONS_H_

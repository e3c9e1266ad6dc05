// A matrix of a layer, to whose product a token's LoRA adapter may add.
#ifndef SHARDWELL_WORKER_MODEL_LINEAR_H_
#define SHARDWELL_WORKER_MODEL_LINEAR_H_

#include <memory>
#include <optional>

#include "kernels/backend.h"
#include "worker/model/pass.h"

namespace shardwell {

// The methods are the Backend's operations of the same names, with each token's adapter applied. A
// token of the base model gets the bits that those give it.
struct Linear {
  void MatMul(const Pass& pass, View in, View out) const;
  void MatMulHeads(const Pass& pass, View in, int heads, View out) const;
  void GatedMatMul(const Pass& pass, const Gating& gating, View in, View gate_up, View out) const;

  bool IsAdaptedIn(const Pass& pass) const { return pass.lora != nullptr && lora_matrix; }

  std::unique_ptr<Matrix> weights;
  // Its index in LoraLayout::matrices. It has none without adapter slots, or in the MTP module.
  std::optional<int> lora_matrix;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_LINEAR_H_

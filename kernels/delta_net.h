// The kernels of the gated delta net, a linear attention that keeps a state of fixed size for each
// sequence. For each token and value head, with the state S as [key][value]:
//
//   q, k, v = SiLU(causal convolution of the inputs, channel by channel)
//   q = q / sqrt(sum(q^2) + kDeltaNetNormEpsilon) / sqrt(key_dim), and k likewise without the last
//   g = exp(-decay_rate * softplus(a + decay_bias))
//   S = g * S
//   S = S + k * transpose(sigmoid(b) * (v - transpose(S) * k))
//   output = rms_norm(transpose(S) * q) * norm_weight * SiLU(z)
//
// Every backend applies the tokens one after another in float32, in prefill too. The chunked form
// of this recurrence rounds differently, so tokens would depend on where a prompt was cut.
//
// The decay g scales the rows of S, one for each key channel. Every row has the same decay in
// Qwen3.5. A model with a decay for each channel needs a wider `a`, and the same state and runs.
#ifndef SHARDWELL_KERNELS_DELTA_NET_H_
#define SHARDWELL_KERNELS_DELTA_NET_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kernels/buffer.h"
#include "kernels/delta_net_layout.h"
#include "kernels/kv_pool.h"
#include "kernels/views.h"

namespace shardwell {

// Holds recurrent states, one in each page. A page's canonical order is the order that it has in
// memory, and Import skips nothing.
class StatePool : public KvPool {
 public:
  StatePool(Buffer memory, size_t page_floats)
      : memory_(std::move(memory)), page_floats_(page_floats) {}

  // Returns the address of a page in the backend's memory.
  float* Page(uint32_t page) const {
    return static_cast<float*>(memory_.get()) + page * page_floats_;
  }
  size_t page_bytes() const { return page_floats_ * sizeof(float); }

 private:
  const Buffer memory_;
  const size_t page_floats_;
};

// The methods are operations of the backend that made the object, and follow its rules.
class DeltaNetKernels {
 public:
  virtual ~DeltaNetKernels() = default;

  // Sets the runs of the calls that follow. Their rows rise. Call it outside any graph capture, and
  // also before a graph is replayed.
  virtual void Plan(std::span<const StateRun> runs) = 0;

  // Applies the runs' tokens to their states in one layer, and writes their outputs to `out`. Rows
  // that belong to no run have no effect. If `out` is an empty view, only the states are written,
  // and `inputs` need not have z.
  virtual void Run(const DeltaNetLayer& layer, const DeltaNetInputs& inputs, StatePool& pool,
                   View out) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_DELTA_NET_H_

// What a rank's forward passes run on. The StepRunner and a drafter that runs passes of its own
// share it.
#ifndef SHARDWELL_WORKER_STEP_STEP_CONTEXT_H_
#define SHARDWELL_WORKER_STEP_STEP_CONTEXT_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/model/decoder.h"
#include "worker/step/graph_cache.h"
#include "worker/step/kv_binding.h"

namespace shardwell {

// The references must outlive the context.
struct StepContext {
  using Forward = absl::FunctionRef<absl::Status(const Pass&)>;

  // Runs `forward` on the bound batch, from its graph if it has one.
  absl::Status Run(const GpuKvBinding& binding, Collective& collective, Forward forward);

  // Binds one made-up sequence at these positions of page 0. It reads that page and writes none.
  void BindPlaceholder(GpuKvBinding& binding, Range positions,
                       int32_t adapter_slot = kNoAdapter) const;
  // Captures the graphs of `forward` for batches from the bound one's size up to `max_tokens`, and
  // leaves the binding unbound.
  absl::Status Capture(GpuKvBinding& binding, int max_tokens, Collective& collective,
                       Forward forward);

  Backend& backend;
  Decoder& decoder;
  KvCache& cache;
  const BatchLimits limits;  // They are those that the decoder was allocated for.
  GpuKvCacheSet bindings;
  GraphCache graphs{backend};
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_STEP_CONTEXT_H_

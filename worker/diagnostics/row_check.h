// The part of the GPU self-check that covers the kernels which work on each row alone.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_

#include "absl/status/status.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Compares the norm, the gated activation, expert routing and the sampler with the reference
// backend's, at the model's own widths.
absl::Status CheckRowKernels(Backend& gpu, Backend& reference, const Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_

#ifndef SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_

#include "absl/status/status.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Compares the kernels that work along a row with the reference backend's, at the model's own
// widths: the norm, the gated activation, the choice of experts, and the sampler.
absl::Status CheckRowKernels(Backend& gpu, Backend& reference, const Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_ROW_CHECK_H_

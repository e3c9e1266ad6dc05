// Finds out whether a checkpoint would load and compute, with no device and little memory. So a
// worker can refuse new weights while it still has the old ones.
#ifndef SHARDWELL_WORKER_CHECK_WEIGHTS_H_
#define SHARDWELL_WORKER_CHECK_WEIGHTS_H_

#include <atomic>

#include "absl/status/status.h"
#include "worker/model_source.h"

namespace shardwell {

// Checks the names, shapes and types of all tensors, with the errors that a real load would give.
// It reads no matrix.
absl::Status CheckTensors(const rank::Assign& assign, const ModelSource& source);

// Checks that no floating-point value is NaN or infinite, as they are after training has diverged.
// Of every `parts` tensors it reads number `part`, on several threads. It fails with CANCELLED once
// `cancelled` is true.
absl::Status CheckValues(const WeightSource& weights, int part, int parts,
                         const std::atomic<bool>& cancelled);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_CHECK_WEIGHTS_H_

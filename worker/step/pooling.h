// The end of a step under --runner pooling, in place of sampling.
#ifndef SHARDWELL_WORKER_STEP_POOLING_H_
#define SHARDWELL_WORKER_STEP_POOLING_H_

#include <span>

#include "absl/status/status.h"
#include "proto/step.pb.h"
#include "worker/model/decoder.h"
#include "worker/step/slot.h"

namespace shardwell {

// A sequence whose next tokens the last pass has computed.
struct PooledRun {
  Slot* slot;
  Range rows;  // Those tokens' indexes in the batch.
  rank::RowResult* result;
};

// Adds the hidden states that each slot pools to its sum, and advances it past its run. A slot that
// reaches its last token gets its result. The sum is taken in the order of the tokens, so it does
// not depend on how the prompt was cut into steps.
absl::Status PoolRuns(std::span<const PooledRun> runs, Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_POOLING_H_

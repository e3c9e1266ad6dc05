// Turns a row of a plan into the runs that advance its sequence's recurrent state, and take its
// snapshots on the way.
#ifndef SHARDWELL_WORKER_STEP_STATE_RUNS_H_
#define SHARDWELL_WORKER_STEP_STATE_RUNS_H_

#include <cstdint>

#include "base/types.h"
#include "kernels/delta_net_layout.h"
#include "proto/step.pb.h"

namespace shardwell {

// The tokens that one run applies to a sequence's state.
struct StateAdvance {
  uint32_t page = 0;  // The page of the running state.
  Range positions;    // The state has the tokens before these, and is left with these too.
  int first_row = 0;  // The row at which the run starts.
  // Whether that row repeats the token before `positions`.
  bool repeats_token = false;
  int drafts = 0;  // So many more rows follow, which the state does not keep.
};

// Returns the run that does `advance`, and writes those of the row's snapshots that it passes.
StateRun MakeStateRun(const StateAdvance& advance, const rank::Row& row);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_STATE_RUNS_H_

// Turns the flags that need no model into the ranks' assignment.
#ifndef SHARDWELL_COORDINATOR_ASSIGNMENT_FLAGS_H_
#define SHARDWELL_COORDINATOR_ASSIGNMENT_FLAGS_H_

#include <vector>

#include "absl/status/status.h"
#include "coordinator/options.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Fills in the fields of `assign` that follow from the flags alone. It returns the result of each
// of its checks, so that all faults can be reported together.
std::vector<absl::Status> AssignFromFlags(const CoordinatorOptions& options, rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_ASSIGNMENT_FLAGS_H_

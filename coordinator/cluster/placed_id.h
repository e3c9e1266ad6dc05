// The ids by which schedulers know the Dispatcher's sequences.
//
// A scheduler may still have steps and restores that name a withdrawn sequence. So each time that a
// request is placed, its sequences get new ids, which keep their order: the original id, followed
// by bits that count the placements.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_PLACED_ID_H_
#define SHARDWELL_COORDINATOR_CLUSTER_PLACED_ID_H_

#include <cstdint>

#include "coordinator/scheduler/sequence.h"

namespace shardwell {

inline constexpr int kPlacementBits = 16;

inline SequenceId PlacedId(SequenceId id, uint16_t placement) {
  return SequenceId{static_cast<uint64_t>(id) << kPlacementBits | placement};
}

inline SequenceId OriginalId(SequenceId id) {
  return SequenceId{static_cast<uint64_t>(id) >> kPlacementBits};
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_PLACED_ID_H_

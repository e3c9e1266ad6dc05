// Estimates, from a rank that has loaded, what the ranks of other tensor-parallel sizes would take.
#ifndef SHARDWELL_WORKER_FOOTPRINT_H_
#define SHARDWELL_WORKER_FOOTPRINT_H_

#include <cstdint>
#include <functional>

#include "kernels/backend.h"
#include "proto/rank.pb.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Fills in `loaded.footprints`. The decoder must have allocated its buffers. `other_bytes` gives
// what a rank of some size takes besides its weights and its pools.
void AddFootprints(const rank::Assign& assign, const Decoder& decoder, const Backend& backend,
                   const std::function<int64_t(int size)>& other_bytes, rank::Loaded& loaded);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_FOOTPRINT_H_

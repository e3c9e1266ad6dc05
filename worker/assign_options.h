// Turns the coordinator's Assign message into the options of a rank's parts, and chooses the values
// that the flags leave to the worker. Every `assign` here must have passed CheckAssign.
#ifndef SHARDWELL_WORKER_ASSIGN_OPTIONS_H_
#define SHARDWELL_WORKER_ASSIGN_OPTIONS_H_

#include <string>

#include "base/dtype.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"
#include "worker/device.h"
#include "worker/model/decoder.h"
#include "worker/tiers/shard_kinds.h"

namespace shardwell {

// Returns the data type of the KV cache.
DType KvDTypeOf(const rank::Assign& assign);

// Returns the data types and the determinism with which to open the device.
ComputeOptions ComputeOptionsOf(const rank::Assign& assign, const ModelConfig& config);

// Returns the format in which a backend with these traits holds the weights.
WeightFormat WeightFormatOf(const rank::Assign& assign, const BackendTraits& traits);

// Returns the decoder's room for adapters, and its pooler if it has one.
DecoderOptions DecoderOptionsOf(const rank::Assign& assign);

// Returns the limits on a step. A limit that `assign` leaves at 0 gets the backend's default.
BatchLimits BatchLimitsOf(const rank::Assign& assign, const BackendTraits& traits);

// Returns the limits for which a rank allocates its buffers, which may be above those on a step.
BatchLimits BufferLimitsOf(const rank::Assign& assign, const ModelConfig& config,
                           const BackendTraits& traits);

// Returns the share of the model that `rank` holds in a group of `size`.
Sharding ShardingOf(const rank::Assign& assign, const ModelConfig& config,
                    const BackendTraits& traits, int rank, int size);

// Returns the settings of the host tier and the store, with defaults for those that are absent.
// `loaded` must already describe the rank's pools. `host_ranks` is as in a Seat.
rank::Cache CacheSettingsOf(const rank::Assign& assign, const rank::Loaded& loaded,
                            const BackendTraits& traits, int host_ranks);

// Describes the shards that this rank reads and writes. `cache` comes from CacheSettingsOf, and the
// decoder must have allocated its buffers.
ShardKinds::Options ShardKindsOf(const rank::Assign& assign, const rank::Cache& cache,
                                 const Decoder& decoder, const std::string& numerics_id);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_ASSIGN_OPTIONS_H_

// Reads a checkpoint's config.json as the server's flags change it, and checks that new weights
// have the config of those that are served.
#ifndef SHARDWELL_COORDINATOR_SERVED_CONFIG_H_
#define SHARDWELL_COORDINATOR_SERVED_CONFIG_H_

#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/model_files.h"
#include "coordinator/options.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Returns the text of config.json, as the flags and the files beside it change it.
absl::StatusOr<std::string> ReadConfigJson(const ModelFiles& files,
                                           const CoordinatorOptions& options);

// Returns where workers will find the checkpoint at `path`. It fails unless that checkpoint's
// config describes the same computation as the one in `served`. It reads no weights.
absl::StatusOr<ModelLocation> LocateNewWeights(const CoordinatorOptions& options,
                                               const rank::Assign& served, const std::string& path);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SERVED_CONFIG_H_

#ifndef SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_
#define SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// --speculative-config, which may be empty.
absl::StatusOr<rank::Speculation> ParseSpeculation(const std::string& text);

// Finds the head, if `assign` asks for one, and checks its config against the model's.
absl::Status LocateHead(ModelConfig config, rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_

// Reads --speculative-config, which has vLLM's JSON format.
#ifndef SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_
#define SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Parses the flag's value. Empty text turns speculative decoding off.
absl::StatusOr<rank::Speculation> ParseSpeculativeConfig(const std::string& text);

// If `assign` asks for an MTP module, finds its checkpoint, records its revision and config.json in
// `assign`, and checks that it fits the model that `config` describes.
absl::Status LocateMtpModule(ModelConfig config, rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SPECULATION_CONFIG_H_

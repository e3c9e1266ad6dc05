#ifndef SHARDWELL_MODEL_MTP_CONFIG_H_
#define SHARDWELL_MODEL_MTP_CONFIG_H_

#include <string_view>

#include "absl/status/status.h"
#include "model/model_config.h"

namespace shardwell {

// Puts an MTP head to use. `json` is the config.json beside the head's weights: the model's own, or
// a copy of it in the head's folder. A head that was made for another shape is an error.
absl::Status AddMtpHead(std::string_view json, ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_MTP_CONFIG_H_

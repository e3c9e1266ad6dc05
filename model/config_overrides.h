// Applies --hf-overrides to a config.json.
#ifndef SHARDWELL_MODEL_CONFIG_OVERRIDES_H_
#define SHARDWELL_MODEL_CONFIG_OVERRIDES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

// Returns the text of config.json as the JSON object `overrides` changes it. Empty text changes
// nothing. As in vLLM, each member replaces the config's own, except that a nested config such as
// `text_config` is merged at every depth. RoPE's fields take effect in either of their spellings,
// whichever one the file has.
absl::StatusOr<std::string> OverrideConfig(std::string_view config_json,
                                           std::string_view overrides);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_CONFIG_OVERRIDES_H_

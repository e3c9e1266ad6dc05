// Loads what the coordinator needs to turn text into a model's tokens and back.
#ifndef SHARDWELL_COORDINATOR_MODEL_TEXT_H_
#define SHARDWELL_COORDINATOR_MODEL_TEXT_H_

#include <string_view>

#include "absl/status/status.h"
#include "checkpoint/model_files.h"
#include "coordinator/api/served_model.h"
#include "coordinator/options.h"
#include "model/model_config.h"

namespace shardwell {

// Reads the tokenizer, the sampling defaults and the chat template into `model`. `config` was
// parsed from `config_json`. A fault in the model's own template is no error here: the server then
// refuses chats, and still serves completions.
absl::Status LoadTextProcessing(const ModelFiles& files, const CoordinatorOptions& options,
                                std::string_view config_json, const ModelConfig& config,
                                ServedModel& model);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_MODEL_TEXT_H_

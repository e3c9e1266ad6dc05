#ifndef SHARDWELL_COORDINATOR_MODEL_TEXT_H_
#define SHARDWELL_COORDINATOR_MODEL_TEXT_H_

#include "absl/status/status.h"
#include "checkpoint/model_files.h"
#include "coordinator/api/served_model.h"
#include "coordinator/options.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Reads the tokenizer, the sampling defaults and the chat template. A fault in the model's own
// template only keeps it from chatting.
absl::Status LoadText(const ModelFiles& files, const CoordinatorOptions& options,
                      const rank::Assign& assign, const ModelConfig& config, ServedModel& model);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_MODEL_TEXT_H_

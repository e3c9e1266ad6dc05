// Decides whether a model generates, embeds or reranks, from --runner, --convert, --pooler-config
// and the model's own files.
#ifndef SHARDWELL_COORDINATOR_RUNNER_FLAGS_H_
#define SHARDWELL_COORDINATOR_RUNNER_FLAGS_H_

#include "absl/status/status.h"
#include "checkpoint/model_files.h"
#include "coordinator/api/served_model.h"
#include "coordinator/options.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Checks the flags as far as that needs no model.
absl::Status CheckRunnerFlags(const CoordinatorOptions& options);

// Names the runner in `model.info`, and if that pools, gives `model` and `assign` their poolers.
// `model` must have its tokenizer and its template, and `assign` its config and its speculation.
absl::Status ChooseRunner(const ModelFiles& files, const CoordinatorOptions& options,
                          const ModelConfig& config, ServedModel& model, rank::Assign& assign);

// Works like ChooseRunner, but from the flags and the config alone. The pooler that `assign` gets
// takes the right memory, but cannot serve, since only a tokenizer knows its label tokens.
absl::Status ChooseRunnerFromConfig(const CoordinatorOptions& options, const ModelConfig& config,
                                    rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_RUNNER_FLAGS_H_

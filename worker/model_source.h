// The checkpoint that an assignment names, open on this host.
#ifndef SHARDWELL_WORKER_MODEL_SOURCE_H_
#define SHARDWELL_WORKER_MODEL_SOURCE_H_

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/weights.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

struct ModelSource {
  // `config` is ConfigOf(assign). Downloads the weights if need be.
  static absl::StatusOr<ModelSource> Open(const rank::Assign& assign, ModelConfig config);

  // As WeightSource's, for both.
  std::string Stamp() const;
  absl::StatusOr<std::string> Fingerprint(const std::atomic<bool>& cancelled) const;

  ModelConfig config;
  std::unique_ptr<WeightSource> weights;
  std::unique_ptr<WeightSource> mtp_weights;  // Null unless the MTP module has a folder of its own.
};

// The part of that which needs no file.
absl::StatusOr<ModelConfig> ConfigOf(const rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_SOURCE_H_

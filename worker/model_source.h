// The checkpoint that an assignment names, opened on this host.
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

// A model's config and its weight files. Opening them loads no tensor.
struct ModelSource {
  // Opens the weights, and downloads them first if need be. `config` is ModelConfigOf(assign).
  static absl::StatusOr<ModelSource> Open(const rank::Assign& assign, ModelConfig config);

  // Returns an error if the files have been written to, replaced or deleted since they were opened.
  absl::Status CheckUnchanged() const;
  // This is as in WeightSource, but covers the model and its MTP module together, in hexadecimal.
  absl::StatusOr<std::string> Fingerprint(const std::atomic<bool>& cancelled) const;

  ModelConfig config;
  std::unique_ptr<WeightSource> weights;
  std::unique_ptr<WeightSource> mtp_weights;  // Null unless the MTP module has its own checkpoint.
  std::string stamp;  // The WeightSource::Stamp of both, when they were opened.
};

// Parses the config in `assign`, and adds the MTP module if speculation uses one. It reads no file.
absl::StatusOr<ModelConfig> ModelConfigOf(const rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_SOURCE_H_

#ifndef SHARDWELL_CHECKPOINT_MODEL_FILES_H_
#define SHARDWELL_CHECKPOINT_MODEL_FILES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/hub/hub.h"

namespace shardwell {

struct ModelLocation {
  std::string model;  // A folder, or else a hub name.
  std::string revision = "main";
  std::string download_directory;  // Empty for the Hugging Face cache.
};

// The files of a model, each fetched only when it is asked for.
class ModelFiles {
 public:
  static absl::StatusOr<ModelFiles> Open(const ModelLocation& location);

  // A location that gives another process these very files: an absolute path, or a commit.
  const ModelLocation& pinned() const { return pinned_; }
  bool from_hub() const { return hub_.has_value(); }

  absl::StatusOr<std::string> Read(const std::string& file, size_t max_bytes) const;

  // As Read, but nullopt if the model has no such file, or an offline cache lacks it.
  absl::StatusOr<std::optional<std::string>> ReadIfPresent(const std::string& file,
                                                           size_t max_bytes) const;

  // The local paths of the safetensors files, single or sharded, in the order of their names.
  absl::StatusOr<std::vector<std::string>> FetchWeights() const;

 private:
  absl::StatusOr<std::string> Fetch(const std::string& file) const;

  ModelLocation pinned_;
  std::optional<HubSnapshot> hub_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_MODEL_FILES_H_

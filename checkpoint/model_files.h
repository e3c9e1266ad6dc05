// Finds a model's files, whether they are in a local folder or on a hub.
#ifndef SHARDWELL_CHECKPOINT_MODEL_FILES_H_
#define SHARDWELL_CHECKPOINT_MODEL_FILES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/hub/hub.h"

namespace shardwell {

// Says where a model is, as the user gave it.
struct ModelLocation {
  std::string model;               // A folder, or a hub name if there is no such folder.
  std::string revision = "main";   // A branch, tag or commit on the hub.
  std::string download_directory;  // If this is empty, the Hugging Face cache is used.
};

// The files of one model. A file on a hub is downloaded when it is first asked for. Only
// one thread may use it at a time.
class ModelFiles {
 public:
  // Finds the folder, or resolves the hub's revision to a commit. It downloads no file.
  // `main_file` is the file for which the caller has come.
  static absl::StatusOr<ModelFiles> Open(const ModelLocation& location,
                                         const std::string& main_file = "config.json");

  // Works like Open, but `location.model` may also be a config file of any name, which ReadConfig
  // then reads. The model's other files are looked for beside it.
  static absl::StatusOr<ModelFiles> OpenForConfig(const ModelLocation& location);

  // Returns a location that gives another process exactly these files: it has an absolute path, or
  // a commit as its revision.
  const ModelLocation& pinned() const { return pinned_; }
  bool from_hub() const { return hub_.has_value(); }

  // Returns the contents of `file`. Fails if it is missing or longer than `max_bytes`.
  absl::StatusOr<std::string> Read(const std::string& file, size_t max_bytes) const;

  // Works like Read for config.json. If the model has none, the error says what it has instead.
  absl::StatusOr<std::string> ReadConfig(size_t max_bytes) const;

  // Works like Read, but returns nullopt if the model has no such file, or if HF_HUB_OFFLINE is set
  // and the cache lacks it. If the hub fails to say whether there is such a file, that is an error.
  absl::StatusOr<std::optional<std::string>> ReadIfPresent(const std::string& file,
                                                           size_t max_bytes) const;

  // Works like ReadIfPresent, for a file that most models lack. Other tools fill the cache without
  // recording which files are absent. So if the hub answers nothing, and an earlier download got as
  // far as tokenizer.json or the weights, a file that it did not bring is taken to be absent, with
  // a warning.
  absl::StatusOr<std::optional<std::string>> ReadRareFile(const std::string& file,
                                                          size_t max_bytes) const;

  // Returns the local path of `file`, downloading it if necessary.
  absl::StatusOr<std::string> Fetch(const std::string& file) const;

  // Returns the local paths of all safetensors files, sorted by name, downloading them if
  // necessary.
  absl::StatusOr<std::vector<std::string>> FetchWeights() const;

 private:
  // Returns an error if the model has the config of a LoRA adapter.
  absl::Status RefuseAdapter() const;

  ModelLocation pinned_;
  std::string config_file_ = "config.json";
  std::optional<HubSnapshot> hub_;  // This is absent for a local folder.
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_MODEL_FILES_H_

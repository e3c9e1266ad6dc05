// A model on a Hugging Face hub, kept in the cache that Hugging Face's own libraries use.
#ifndef SHARDWELL_CHECKPOINT_HUB_HUB_H_
#define SHARDWELL_CHECKPOINT_HUB_HUB_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {

struct HubOptions {
  std::string endpoint;
  std::string token;
  std::string cache_directory;
  bool offline = false;

  // From HF_ENDPOINT, HF_TOKEN (or the token of `hf auth login`), HF_HUB_CACHE, HF_HOME and
  // HF_HUB_OFFLINE.
  static HubOptions FromEnvironment();
};

// Whether `name` has the form NAME or OWNER/NAME.
bool IsHubName(std::string_view name);

// One commit of one model.
class HubSnapshot {
 public:
  // Asks the hub which commit `revision` names. Where the hub cannot be reached, takes the commit
  // that it named last time.
  static absl::StatusOr<HubSnapshot> Resolve(HubOptions options, std::string name,
                                             const std::string& revision);

  // The local path of `file`, downloaded first if need be. NOT_FOUND if the commit has no such
  // file. Safe beside other processes that fetch the same file.
  absl::StatusOr<std::string> Fetch(const std::string& file) const;

  const std::string& commit() const { return commit_; }

 private:
  HubSnapshot(HubOptions options, std::string name)
      : options_(std::move(options)), name_(std::move(name)) {}

  absl::Status FindCommit(const std::string& revision);
  HttpRequest RequestFor(const std::string& revision, const std::string& file) const;
  absl::StatusOr<HttpHead> Describe(const std::string& revision, const std::string& file) const;
  absl::Status FetchBlob(const std::string& file, const HttpHead& head,
                         const std::string& etag) const;
  std::string AbsenceNote(const std::string& file) const;
  std::string FolderName() const;
  std::string Folder() const { return options_.cache_directory + "/" + FolderName(); }

  HubOptions options_;
  std::string name_;
  std::string commit_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HUB_H_

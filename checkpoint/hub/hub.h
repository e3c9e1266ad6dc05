// Fetches a model's files from a Hugging Face hub, into the cache that Hugging Face's own libraries
// use.
#ifndef SHARDWELL_CHECKPOINT_HUB_HUB_H_
#define SHARDWELL_CHECKPOINT_HUB_HUB_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {

// Says which hub to use, and where its files are cached.
struct HubOptions {
  std::string endpoint;
  std::string token;
  std::string cache_directory;
  bool offline = false;  // If this is true, only the cache is used.

  // Reads HF_ENDPOINT, HF_TOKEN (or the token that `hf auth login` saved), HF_HUB_CACHE, HF_HOME
  // and HF_HUB_OFFLINE.
  static HubOptions FromEnvironment();
};

// Returns whether `name` has the form NAME or OWNER/NAME.
bool IsHubName(std::string_view name);

// Gives access to the files of one commit of one model. Thread-safe.
class HubSnapshot {
 public:
  // Asks the hub which commit `revision` names. If the hub cannot be reached or refuses, this uses
  // the commit that the cache recorded for `revision`, and the snapshot stays offline.
  static absl::StatusOr<HubSnapshot> Resolve(HubOptions options, std::string name,
                                             const std::string& revision);

  // Returns the local path of `file`, which is downloaded first if it is not cached. Fails with
  // NOT_FOUND if the commit has no such file. Other processes may fetch the same file at once.
  absl::StatusOr<std::string> Fetch(const std::string& file) const;

  const std::string& commit() const { return commit_; }

 private:
  HubSnapshot(HubOptions options, std::string name)
      : options_(std::move(options)), name_(std::move(name)) {}

  // Sets `commit_` as Resolve describes, and records it in the cache.
  absl::Status FindCommit(const std::string& revision);
  HttpRequest RequestFor(const std::string& revision, const std::string& file) const;
  // Sends a HEAD request for `file`, and turns an HTTP error into a status. If the commit lacks the
  // file, it records that in the cache. Fails with FAILED_PRECONDITION when offline.
  absl::StatusOr<HttpHeadResponse> RequestMetadata(const std::string& revision,
                                                   const std::string& file) const;
  // Downloads `file` to blobs/ETAG under a file lock, unless it is there already.
  absl::Status FetchBlob(const std::string& file, const HttpHeadResponse& response,
                         const std::string& etag) const;
  // Returns the path of the empty file which records that the commit has no `file`.
  std::string NoExistMarkerPath(const std::string& file) const;
  // Returns the name of the model's folder in the cache, such as models--OWNER--NAME.
  std::string FolderName() const;
  std::string Folder() const { return options_.cache_directory + "/" + FolderName(); }

  HubOptions options_;
  std::string name_;
  std::string commit_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HUB_H_

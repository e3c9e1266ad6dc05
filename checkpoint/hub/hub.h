// Fetches a model's files from a Hugging Face hub, into the cache that Hugging Face's own libraries
// use.
#ifndef SHARDWELL_CHECKPOINT_HUB_HUB_H_
#define SHARDWELL_CHECKPOINT_HUB_HUB_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/http_client.h"
#include "checkpoint/hub/options.h"

namespace shardwell {

// Returns whether `name` has the form NAME or OWNER/NAME.
bool IsHubName(std::string_view name);

// Gives access to the files of one commit of one model. Only one thread may use it at a time.
class HubSnapshot {
 public:
  // Asks the hub which commit `revision` names, by a request for `probe_file`. If the hub does not
  // say, this uses the commit that the cache recorded for `revision`.
  static absl::StatusOr<HubSnapshot> Resolve(HubOptions options, std::string name,
                                             const std::string& revision,
                                             const std::string& probe_file);

  // Returns the local path of `file`, which is downloaded first if it is not cached. Fails with
  // NOT_FOUND only if the commit is known to have no such file, and with FAILED_PRECONDITION only
  // if the options say to stay offline. Other processes may fetch the same file at once.
  absl::StatusOr<std::string> Fetch(const std::string& file) const;

  bool IsCached(const std::string& file) const;

  // Returns whether the hub has given no answer about any file, and the cache does not know that
  // the commit has this one.
  bool NothingIsKnownOf(const std::string& file) const;

  const std::string& commit() const { return commit_; }

 private:
  HubSnapshot(HubOptions options, std::string name)
      : options_(std::move(options)), name_(std::move(name)), cache_(options_, name_) {}

  // Sets `commit_` as Resolve describes, and records it in the cache.
  absl::Status FindCommit(const std::string& revision, const std::string& probe_file);
  HttpRequest RequestFor(const std::string& revision, const std::string& file,
                         int stall_seconds) const;
  // Sends a HEAD request for `file`, and repeats it up to `retries` times. The response is either a
  // success, or a 404 which says that the revision has no such file.
  absl::StatusOr<HttpHeadResponse> RequestMetadata(const std::string& revision,
                                                   const std::string& file, int retries) const;
  // Downloads `file`, which `response` describes, into the cache.
  absl::Status AddToCache(const std::string& file, const HttpHeadResponse& response) const;
  absl::Status NoSuchFile(const std::string& revision, const std::string& file) const;

  HubOptions options_;
  std::string name_;
  HubCache cache_;
  std::string commit_;
  // Whether the hub has said of some file that it exists, or that it does not.
  mutable bool has_answered_ = false;
  // Once this is an error, the hub is asked nothing more, so that a start waits for it only once.
  mutable absl::Status outage_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_HUB_H_

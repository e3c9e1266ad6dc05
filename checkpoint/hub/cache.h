// One model's folder in the cache that Hugging Face's own libraries use.
//
//   refs/REVISION          The commit that a branch or tag last named.
//   blobs/ETAG             A file's bytes.
//   snapshots/COMMIT/FILE  A link to the file's blob.
//   .no_exist/COMMIT/FILE  An empty mark, which says that the commit has no such file.
//   trees/COMMIT.json      The list of the commit's files. Only the hub's own client writes it.
#ifndef SHARDWELL_CHECKPOINT_HUB_CACHE_H_
#define SHARDWELL_CHECKPOINT_HUB_CACHE_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "checkpoint/hub/options.h"

namespace shardwell {

// Any number of processes, on any number of hosts, may use one folder at once.
class HubCache {
 public:
  HubCache(const HubOptions& options, const std::string& model_name);

  // Returns what the cache has recorded for a branch or tag, or "" if it has nothing.
  std::string ReadRef(const std::string& revision) const;
  absl::Status WriteRef(const std::string& revision, const std::string& commit) const;

  // Returns the path that `file` has once it is cached.
  std::string PathOf(const std::string& commit, const std::string& file) const;

  // Returns whether the commit has a file that is not cached, or nullopt if only the hub can say.
  std::optional<bool> CommitHas(const std::string& commit, const std::string& file) const;
  // Records for good that the commit has no such file. A read-only cache is no error.
  void MarkAbsent(const std::string& commit, const std::string& file) const;

  // Puts a file at `path`, which PathOf gave. `make_blob` must make sure that the path that it is
  // given holds the file's bytes, unless `path` does by then. It runs under a lock, which spares
  // other processes the same download if the file system honours it.
  absl::Status Add(const std::string& path, const std::string& etag,
                   absl::FunctionRef<absl::Status(const std::string&)> make_blob) const;

 private:
  std::string MarkPath(const std::string& commit, const std::string& file) const;

  std::string folder_;
  std::string lock_folder_;
  bool use_symlinks_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_CACHE_H_

#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr size_t kMaxRefBytes = 4096;
constexpr size_t kMaxTreeBytes = size_t{64} << 20;

std::string FolderName(const std::string& model_name) {
  return "models--" + absl::StrReplaceAll(model_name, {{"/", "--"}});
}

absl::Status MakeParentDirectories(const std::string& path) {
  absl::Status made = MakeDirectories(path.substr(0, path.rfind('/')));
  if (made.ok()) return made;
  return {made.code(),
          absl::StrCat(made.message(), "; name a writable folder in HF_HOME or --download-dir")};
}

// Writes a ref or a mark. It is readable by all, because other users may share the cache.
absl::Status WriteCacheFile(const std::string& path, std::string_view text) {
  RETURN_IF_ERROR(MakeParentDirectories(path));
  return WriteFileAtomically(path, {&text, 1}, 0644);
}

// Makes `path` a relative symbolic link to `blob`, and returns whether it leads to a file. Several
// ranks do this at once, so a link that does is never removed: another rank may be opening it.
bool LinkToBlob(const std::string& path, const std::string& blob) {
  const std::string target =
      std::filesystem::path(blob).lexically_relative(std::filesystem::path(path).parent_path());
  const auto link = [&] { return symlink(target.c_str(), path.c_str()) == 0 || Exists(path); };
  if (link()) return true;
  // Any existing link leads nowhere.
  unlink(path.c_str());
  return link();
}

}  // namespace

HubCache::HubCache(const HubOptions& options, const std::string& model_name)
    : folder_(absl::StrCat(options.cache_directory, "/", FolderName(model_name))),
      lock_folder_(absl::StrCat(options.cache_directory, "/.locks/", FolderName(model_name))),
      use_symlinks_(options.use_symlinks) {}

std::string HubCache::ReadRef(const std::string& revision) const {
  return std::string(absl::StripAsciiWhitespace(
      ReadFile(absl::StrCat(folder_, "/refs/", revision), kMaxRefBytes).value_or("")));
}

absl::Status HubCache::WriteRef(const std::string& revision, const std::string& commit) const {
  // The hub's client calls a cache corrupt if a ref names a commit that has no folder.
  RETURN_IF_ERROR(MakeParentDirectories(PathOf(commit, "")));
  return WriteCacheFile(absl::StrCat(folder_, "/refs/", revision), commit);
}

std::string HubCache::PathOf(const std::string& commit, const std::string& file) const {
  return absl::StrCat(folder_, "/snapshots/", commit, "/", file);
}

std::optional<bool> HubCache::CommitHas(const std::string& commit, const std::string& file) const {
  if (Exists(MarkPath(commit, file))) return false;
  const absl::StatusOr<Json> tree =
      ReadJsonObject(absl::StrCat(folder_, "/trees/", commit, ".json"), kMaxTreeBytes);
  if (!tree.ok() || !JsonEquals(MemberOrNull(*tree, "format_version"), 1)) return std::nullopt;
  const Json& files = MemberOrNull(*tree, "files");
  if (!files.is_object()) return std::nullopt;
  return HasMember(files, file);
}

void HubCache::MarkAbsent(const std::string& commit, const std::string& file) const {
  MakeParentDirectories(PathOf(commit, "")).IgnoreError();
  WriteCacheFile(MarkPath(commit, file), "").IgnoreError();
}

absl::Status HubCache::Add(const std::string& path, const std::string& etag,
                           absl::FunctionRef<absl::Status(const std::string&)> make_blob) const {
  const std::string blob = absl::StrCat(folder_, "/blobs/", etag);
  const std::string lock_path = absl::StrCat(lock_folder_, "/", etag, ".lock");
  RETURN_IF_ERROR(MakeParentDirectories(blob));
  RETURN_IF_ERROR(MakeParentDirectories(path));
  // The lock only saves work, so it is no error if it belongs to another user, or if the file
  // system has no locks.
  MakeParentDirectories(lock_path).IgnoreError();
  const UniqueFd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.get() >= 0) flock(lock.get(), LOCK_EX);
  if (Exists(path)) return absl::OkStatus();
  const bool had_blob = Exists(blob);
  RETURN_IF_ERROR(make_blob(blob));
  if (Exists(path)) return absl::OkStatus();
  if (use_symlinks_ && LinkToBlob(path, blob)) return absl::OkStatus();

  // Without links, the snapshot holds the file itself. Another snapshot may need an older blob.
  std::error_code error;
  const std::string source = had_blob ? absl::StrCat(blob, ".", getpid(), ".incomplete") : blob;
  if (had_blob) std::filesystem::copy_file(blob, source, error);
  if (!error) std::filesystem::rename(source, path, error);
  if (error && had_blob) unlink(source.c_str());
  return Exists(path) ? absl::OkStatus() : absl::ErrnoToStatus(error.value(), path);
}

std::string HubCache::MarkPath(const std::string& commit, const std::string& file) const {
  return absl::StrCat(folder_, "/.no_exist/", commit, "/", file);
}

}  // namespace shardwell

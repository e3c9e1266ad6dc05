// Implements ObjectStore with POSIX file operations. A file is written under a temporary name and
// then renamed, and folders are removed when they become empty.
#include "cache_store/objects/directory_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "cache_store/format/block_key.h"

namespace shardwell {
namespace {

// A listing descends this many folders, which is far more than a shard's path has.
constexpr int kMaxDepth = 16;
// Put retries, because a collector may remove an empty folder just before a file is put in it.
constexpr int kPutAttempts = 8;

std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

ObjectInfo InfoOf(std::string path, const struct stat& info) {
  return {std::move(path), static_cast<uint64_t>(info.st_size),
          absl::TimeFromTimespec(info.st_mtim)};
}

// Returns whether `error` means that the file does not exist. NFS gives ESTALE for a file that
// another host has deleted.
bool IsGone(int error) { return error == ENOENT || error == ESTALE; }

struct CloseFolder {
  void operator()(DIR* folder) const { closedir(folder); }
};

// An open file, which stays readable if its path is replaced or deleted.
class FileObject final : public StoredObject {
 public:
  FileObject(ObjectInfo info, InputFile file)
      : StoredObject(std::move(info)), file_(std::move(file)) {}

  absl::Status ReadAt(uint64_t offset, void* out, size_t size) const override {
    return file_.ReadAt(offset, out, size);
  }

 private:
  const InputFile file_;
};

class DirectoryStore final : public ObjectStore {
 public:
  DirectoryStore(std::string root, bool shared) : root_(std::move(root)), shared_(shared) {}

  absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                    uint64_t /*max_bytes*/) override {
    absl::StatusOr<InputFile> file = InputFile::Open(FullPath(path));
    if (absl::IsInvalidArgument(file.status())) return absl::DataLossError("it is not a file");
    RETURN_IF_ERROR(file.status());
    struct stat info{};
    if (fstat(file->fd(), &info) != 0) return absl::ErrnoToStatus(errno, file->path());
    return std::make_unique<FileObject>(InfoOf(path, info), *std::move(file));
  }

  absl::Status Put(const std::string& path, std::span<const std::string_view> parts) override {
    absl::Status status = absl::NotFoundError("");
    for (int i = 0; i < kPutAttempts && absl::IsNotFound(status); ++i) {
      status = MakeFolder(ParentOf(path));
      if (status.ok()) status = WriteFileAtomically(FullPath(path), parts, shared_ ? 0660 : 0600);
    }
    if (!status.ok()) RemoveEmptyFolders(path);
    return status;
  }

  absl::Status Delete(const std::string& path) override {
    if (unlink(FullPath(path).c_str()) != 0 && !IsGone(errno)) {
      return absl::ErrnoToStatus(errno, FullPath(path));
    }
    RemoveEmptyFolders(path);
    return absl::OkStatus();
  }

  absl::Status List(const std::string& folder, absl::FunctionRef<void(ObjectInfo)> visit) override {
    const std::unique_ptr<DIR, CloseFolder> entries(opendir(FullPath(folder).c_str()));
    if (entries == nullptr) {
      // Another user's private folders are skipped. That user's servers collect them.
      const bool skipped = IsGone(errno) || (errno == EACCES && !folder.empty());
      return skipped ? absl::OkStatus() : absl::ErrnoToStatus(errno, FullPath(folder));
    }
    while (const dirent* entry = readdir(entries.get())) {
      const std::string_view name = entry->d_name;
      // At the top level, only the folders of namespaces are listed.
      if (name == "." || name == ".." || (folder.empty() && !IsKey(name))) continue;
      std::string path = absl::StrCat(folder, folder.empty() ? "" : "/", name);
      // An entry that readdir already reports as a folder needs no call to stat.
      struct stat info{.st_mode = S_IFDIR};
      if (entry->d_type != DT_DIR &&
          fstatat(dirfd(entries.get()), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
        continue;
      }
      if (S_ISREG(info.st_mode)) {
        visit(InfoOf(std::move(path), info));
      } else if (S_ISDIR(info.st_mode) && std::ranges::count(path, '/') < kMaxDepth) {
        RETURN_IF_ERROR(List(path, visit));
      }
    }
    return absl::OkStatus();
  }

  void Touch(const std::string& path) override {
    utimensat(AT_FDCWD, FullPath(path).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }

  // Reads are limited by hashing, or by latency on a network file system. Both gain from threads.
  int parallelism() const override { return parallelism_; }

 private:
  std::string FullPath(const std::string& path) const {
    return path.empty() ? root_ : absl::StrCat(root_, "/", path);
  }

  // Removes the folders above `file` for as long as they are empty, but never the root.
  void RemoveEmptyFolders(const std::string& file) const {
    std::string folder = ParentOf(file);
    while (!folder.empty() && rmdir(FullPath(folder).c_str()) == 0) folder = ParentOf(folder);
  }

  // Creates `folder` and any missing parents, with the store's permissions.
  absl::Status MakeFolder(const std::string& folder) const {
    const std::string full = FullPath(folder);
    if (Exists(full + "/")) return absl::OkStatus();
    if (!folder.empty()) RETURN_IF_ERROR(MakeFolder(ParentOf(folder)));
    RETURN_IF_ERROR(MakeDirectories(full, shared_ ? 0770 : 0700));
    // This overrides the umask. The setgid bit gives new files the folder's group.
    if (shared_) chmod(full.c_str(), S_ISGID | 0770);
    return absl::OkStatus();
  }

  const std::string root_;
  const bool shared_;
  const int parallelism_ = std::clamp(UsableCores(), 2, 16);
};

}  // namespace

std::unique_ptr<ObjectStore> OpenDirectoryStore(std::string directory, bool shared) {
  return std::make_unique<DirectoryStore>(std::move(directory), shared);
}

}  // namespace shardwell

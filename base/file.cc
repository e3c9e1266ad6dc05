// Implements the file helpers with POSIX calls.
#include "base/file.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/status.h"

namespace shardwell {

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (fd.get() < 0 || fstat(fd.get(), &info) != 0) return absl::ErrnoToStatus(errno, path);
  if (!S_ISREG(info.st_mode)) return Invalid(path, " is not a regular file");
  return InputFile(std::move(fd), path, info.st_size);
}

absl::Status InputFile::ReadAt(uint64_t offset, void* out, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(fd_.get(), static_cast<char*>(out) + done, size - done,
                              static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return absl::ErrnoToStatus(errno, path_);
    if (got == 0) return absl::DataLossError(absl::StrCat(path_, " is truncated"));
    done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > max_bytes) {
    return Invalid(path, " has ", file.size(), " bytes; the limit is ", max_bytes);
  }
  std::string bytes(file.size(), '\0');
  RETURN_IF_ERROR(file.ReadAt(0, bytes.data(), bytes.size()));
  return bytes;
}

absl::Status WriteAll(int fd, std::string_view bytes, std::string_view path) {
  while (!bytes.empty()) {
    const ssize_t wrote = write(fd, bytes.data(), bytes.size());
    if (wrote < 0 && errno == EINTR) continue;
    if (wrote < 0) return absl::ErrnoToStatus(errno, path);
    bytes.remove_prefix(wrote);
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view bytes) {
  return WriteFileAtomically(path, {&bytes, 1}, 0600);
}

absl::Status WriteFileAtomically(const std::string& path, std::span<const std::string_view> parts,
                                 int mode) {
  std::string temporary = absl::StrCat(path, kTemporaryFileInfix, "XXXXXX");
  const int fd = mkostemp(temporary.data(), O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, path);
  // A failure is ignored, because some file systems have no permissions.
  fchmod(fd, mode);
  absl::Status status;
  for (const std::string_view part : parts) {
    if (status.ok()) status = WriteAll(fd, part, path);
  }
  // NFS may report a full disk only at close.
  if (close(fd) != 0) status.Update(absl::ErrnoToStatus(errno, path));
  if (status.ok() && std::rename(temporary.c_str(), path.c_str()) != 0) {
    status = absl::ErrnoToStatus(errno, path);
  }
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

absl::Status MakeDirectories(const std::string& path, int mode) {
  struct stat info{};
  if (stat(path.c_str(), &info) == 0) {
    return S_ISDIR(info.st_mode) ? absl::OkStatus() : Invalid(path, " is not a directory");
  }
  if (const size_t slash = path.rfind('/'); slash != std::string::npos && slash > 0) {
    RETURN_IF_ERROR(MakeDirectories(path.substr(0, slash), mode));
  }
  if (mkdir(path.c_str(), mode) != 0 && errno != EEXIST) return absl::ErrnoToStatus(errno, path);
  return absl::OkStatus();
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string HomeDirectory() {
  if (std::string home = Environment("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : ".";
}

std::string UserCacheDirectory() {
  const std::string cache = Environment("XDG_CACHE_HOME");
  return cache.empty() ? HomeDirectory() + "/.cache" : cache;
}

}  // namespace shardwell

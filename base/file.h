// Files through descriptors and pread, never mmap: a mapped file that shrinks raises SIGBUS.
// Errors name the path; a missing file is NOT_FOUND.
#ifndef SHARDWELL_BASE_FILE_H_
#define SHARDWELL_BASE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace shardwell {

// Owns a file descriptor.
class UniqueFd {
 public:
  explicit UniqueFd(int fd = -1) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.Release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// A regular file, open for reading. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // Reads exactly `size` bytes at `offset`, or fails.
  absl::Status ReadAt(uint64_t offset, void* out, size_t size) const;

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  int fd() const { return fd_.get(); }

 private:
  InputFile(UniqueFd fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size) {}

  UniqueFd fd_;
  std::string path_;
  uint64_t size_;
};

// The whole file, or an error if it is larger than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes);

// Writes all of `bytes` to `fd`. `path` is for the error message.
absl::Status WriteAll(int fd, std::string_view bytes, std::string_view path);

// Creates or replaces `path` through a temporary file beside it, so readers see whole files only.
// The file is private to its owner. Nothing is synced: a crash of the host may leave it damaged.
absl::Status WriteFileAtomically(const std::string& path, std::string_view bytes);
// The same, for the concatenation of `parts`, and with permissions that no umask changes.
absl::Status WriteFileAtomically(const std::string& path, std::span<const std::string_view> parts,
                                 int mode);

// What the temporary file adds to the path, before six letters or digits.
inline constexpr std::string_view kTemporaryMark = ".tmp-";

// Like `mkdir -p`, giving new directories `mode`.
absl::Status MakeDirectories(const std::string& path, int mode = 0777);

bool Exists(const std::string& path);

// Empty if it is not set.
std::string Environment(const char* name);

// $HOME, or the user's home by the password file.
std::string HomeDirectory();

// $XDG_CACHE_HOME, or ~/.cache.
std::string UserCacheDirectory();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_FILE_H_

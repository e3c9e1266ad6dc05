// Reads and writes files, and finds the user's directories. Errors name the path, and a missing
// file is NOT_FOUND. Nothing here uses mmap, because a mapped file that shrinks raises SIGBUS.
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

// Owns a file descriptor, and closes it on destruction. -1 means no descriptor.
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
  // Returns the descriptor, which the caller must then close.
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// A regular file, open for reading. Thread-safe.
class InputFile {
 public:
  // Opens `path`. Anything but a regular file is an error.
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // Reads exactly `size` bytes at `offset`, or fails.
  absl::Status ReadAt(uint64_t offset, void* out, size_t size) const;

  const std::string& path() const { return path_; }
  // Returns the size that the file had when it was opened.
  uint64_t size() const { return size_; }
  int fd() const { return fd_.get(); }

 private:
  InputFile(UniqueFd fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size) {}

  UniqueFd fd_;
  std::string path_;
  uint64_t size_;
};

// Returns the whole file, or an error if it is larger than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes);

// Writes all of `bytes` to `fd`. `path` is for the error message.
absl::Status WriteAll(int fd, std::string_view bytes, std::string_view path);

// Creates or replaces `path` through a temporary file beside it, so readers see whole files only.
// The file is private to its owner. Nothing is synced: a crash of the host may leave it damaged.
absl::Status WriteFileAtomically(const std::string& path, std::string_view bytes);
// Writes the concatenation of `parts` in the same way. The file gets the permissions `mode`,
// whatever the umask is.
absl::Status WriteFileAtomically(const std::string& path, std::span<const std::string_view> parts,
                                 int mode);

// A temporary file's name is the final path, this mark, and six letters or digits.
inline constexpr std::string_view kTemporaryFileInfix = ".tmp-";

// Creates `path` and any missing parents, like `mkdir -p`. New directories get `mode`, less the
// umask.
absl::Status MakeDirectories(const std::string& path, int mode = 0777);

// Returns whether `path` names anything, following symbolic links.
bool Exists(const std::string& path);

// Returns the value of an environment variable, or an empty string if it is not set.
std::string Environment(const char* name);

// Returns $HOME, or else the user's home in the password file, or else ".".
std::string HomeDirectory();

// Returns $XDG_CACHE_HOME, or else ~/.cache.
std::string UserCacheDirectory();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_FILE_H_

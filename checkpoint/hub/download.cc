// A download is hashed as it arrives, so only one that was resumed must be read again.
#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/status.h"
#include "checkpoint/hub/retry.h"

namespace shardwell {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialSuffix = ".incomplete";
constexpr uint64_t kMegabyte = 1'000'000;
// A partial file that does not grow for this long is taken to have no writer. If it has one after
// all, such as a stalled one on another host, that writer finds its file gone and starts another.
constexpr absl::Duration kIdleTime = absl::Seconds(1);

// Shows a download's progress. On a terminal it redraws one line, and otherwise it logs a line
// every few seconds. It shows nothing for a file that is small or of unknown size.
class ProgressLine {
 public:
  explicit ProgressLine(const Download& download) : download_(download) {}
  ~ProgressLine() {
    if (is_terminal_ && !line_.empty()) ShowProgress(line_, /*last=*/true);
  }

  void Show(uint64_t done) {
    const uint64_t total = download_.size.value_or(0);
    const absl::Duration interval = is_terminal_ ? absl::Milliseconds(100) : absl::Seconds(5);
    if (!download_.show_progress || total < kMegabyte) return;
    if (done < total && absl::Now() - last_shown_ < interval) return;
    last_shown_ = absl::Now();
    line_ = absl::StrFormat("downloading %s: %d of %d MB (%d%%)", download_.label, done / kMegabyte,
                            total / kMegabyte, done * 100 / total);
    if (is_terminal_) ShowProgress(line_, /*last=*/false);
    LOG_IF(INFO, !is_terminal_) << line_;
  }

 private:
  const Download& download_;
  const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  absl::Time last_shown_ = absl::InfinitePast();
  std::string line_;
};

// Returns the partial files of `path`, whichever process wrote them.
std::vector<fs::path> FindPartialFiles(const fs::path& path) {
  const std::string prefix = path.filename().string() + ".";
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator it(path.parent_path(), error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (name.starts_with(prefix) && name.ends_with(kPartialSuffix)) found.push_back(it->path());
  }
  return found;
}

struct IdleFile {
  fs::path path;
  uint64_t size = 0;
};

// Returns the partial files of `path` that have no writer, the longest first.
std::vector<IdleFile> FindIdleFiles(const fs::path& path) {
  // NFS gives a file's current size only when it is opened.
  const auto size_of = [](const fs::path& partial) {
    const absl::StatusOr<InputFile> file = InputFile::Open(partial);
    return file.ok() ? file->size() : 0;
  };
  std::vector<IdleFile> files;
  for (const fs::path& partial : FindPartialFiles(path))
    files.push_back({partial, size_of(partial)});
  if (!files.empty()) absl::SleepFor(kIdleTime);
  std::erase_if(files, [&](const IdleFile& file) { return size_of(file.path) != file.size; });
  std::ranges::sort(files, std::ranges::greater(), &IdleFile::size);
  return files;
}

absl::Status HashFile(const std::string& path, Sha256& hash) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  std::vector<char> buffer(size_t{1} << 20);
  for (uint64_t offset = 0; offset < file.size(); offset += buffer.size()) {
    const size_t count = std::min<uint64_t>(buffer.size(), file.size() - offset);
    RETURN_IF_ERROR(file.ReadAt(offset, buffer.data(), count));
    hash.Update(std::string_view(buffer.data(), count));
  }
  return absl::OkStatus();
}

bool IsWhole(const Download& download, const std::string& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return !error && size == download.size.value_or(size);
}

// This process's partial file.
class PartialFile {
 public:
  PartialFile(const Download& download, const std::string& final_path)
      : download_(download),
        final_path_(final_path),
        path_(absl::StrFormat("%s.%08x%s", final_path, std::random_device()(), kPartialSuffix)),
        progress_(download) {}
  ~PartialFile() {
    if (fd_.get() >= 0 && !is_worth_keeping_) unlink(path_.c_str());
  }

  // Makes the final file. With `resume`, it starts from what other processes have left.
  absl::Status Complete(bool resume) {
    if (resume) TakeOverIdleFiles();
    if (!is_resumed_) {
      fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    }
    if (fd_.get() < 0) return absl::ErrnoToStatus(errno, path_);
    absl::Status received = Receive();
    // The whole file is read only at the end, so the digest covers whatever any process wrote.
    if (received.ok() && is_resumed_) received = HashFile(path_, hash_);
    if (!received.ok() && !absl::IsDataLoss(received)) {
      is_worth_keeping_ = size_ > 0;
      return Annotate(received, "the download stopped; run again to resume it");
    }
    if (!received.ok() ||
        (!download_.sha256.empty() && ToHex(hash_.Finish()) != download_.sha256)) {
      return absl::DataLossError(
          absl::StrCat(download_.label,
                       " arrived with the wrong size or SHA-256; run again to download it afresh"));
    }
    if (fsync(fd_.get()) != 0) return absl::ErrnoToStatus(errno, path_);
    // A file that another process has finished is not replaced, since it may be in use.
    if (!IsWhole(download_, final_path_) && std::rename(path_.c_str(), final_path_.c_str()) != 0) {
      return absl::ErrnoToStatus(errno, final_path_);
    }
    return absl::OkStatus();
  }

  bool is_resumed() const { return is_resumed_; }
  // Returns whether another process has removed this file, or taken it over.
  bool IsLost() const { return fd_.get() >= 0 && !Exists(path_); }

 private:
  absl::Status Append(std::string_view bytes) {
    if (download_.size && size_ + bytes.size() > *download_.size) return absl::DataLossError("");
    if (absl::Now() - last_checked_ > kIdleTime / 4) {
      if (IsLost()) return absl::AbortedError(path_ + " was removed");
      last_checked_ = absl::Now();
    }
    RETURN_IF_ERROR(WriteAll(fd_.get(), bytes, path_));
    if (!is_resumed_) hash_.Update(bytes);
    size_ += bytes.size();
    if (!bytes.empty()) progress_.Show(size_);
    return absl::OkStatus();
  }

  // Makes the longest usable idle file this one, which takes no room, and removes the others.
  void TakeOverIdleFiles() {
    for (const auto& [other, size] : FindIdleFiles(final_path_)) {
      if (!is_resumed_ && !download_.sha256.empty() && size <= download_.size.value_or(0)) {
        UniqueFd fd(open(other.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC));
        is_resumed_ = fd.get() >= 0 && lseek(fd.get(), static_cast<off_t>(size), SEEK_SET) >= 0 &&
                      std::rename(other.c_str(), path_.c_str()) == 0;
        if (is_resumed_) {
          fd_ = std::move(fd);
          size_ = size;
        }
      }
      unlink(other.c_str());
    }
  }

  // Appends the rest of the file from the hub.
  absl::Status Receive() {
    Retries retries(download_.retries);
    while (!download_.size || size_ < *download_.size) {
      const uint64_t before = size_;
      absl::Status status = HttpGet(download_.request, size_,
                                    [this](std::string_view bytes) { return Append(bytes); });
      if (status.ok() && size_ == download_.size.value_or(size_)) break;
      if (status.ok()) status = absl::UnavailableError(download_.label + " was cut short");
      if (size_ > before) retries.Reset();
      if (!retries.WaitAfter(status)) return status;
    }
    return absl::OkStatus();
  }

  const Download& download_;
  const std::string final_path_;
  const std::string path_;
  ProgressLine progress_;
  UniqueFd fd_;
  Sha256 hash_;
  uint64_t size_ = 0;
  absl::Time last_checked_ = absl::Now();  // When this file was last known not to be lost.
  bool is_resumed_ = false;
  bool is_worth_keeping_ = false;
};

}  // namespace

absl::Status RunDownload(const Download& download, const std::string& path) {
  const auto is_done = [&] { return IsWhole(download, path) || Exists(download.moved_path); };
  if (is_done()) return absl::OkStatus();
  // Only the first attempt resumes, so two processes cannot take a file from each other for ever.
  for (bool resume = true;; resume = false) {
    PartialFile partial(download, path);
    absl::Status status = partial.Complete(resume);
    // Another process may have finished first and removed this one's partial file, and NFS may
    // report a rename as failed that has worked.
    if (status.ok() || is_done()) break;
    if (partial.IsLost()) {
      LOG(WARNING) << "another process took the partial file of " << download.label
                   << "; starting again";
    } else if (absl::IsDataLoss(status) && partial.is_resumed()) {
      LOG(WARNING) << download.label
                   << " has the wrong SHA-256 after it was resumed; starting again";
    } else {
      return status;
    }
  }
  for (const fs::path& other : FindPartialFiles(path)) unlink(other.c_str());
  return absl::OkStatus();
}

}  // namespace shardwell

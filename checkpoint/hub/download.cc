// A download is hashed as it arrives, so the finished file need not be read again.
#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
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

// Opens the longest of the files that has at most `max_size` bytes.
std::optional<InputFile> OpenLongest(const std::vector<fs::path>& paths, uint64_t max_size) {
  std::optional<InputFile> longest;
  for (const fs::path& path : paths) {
    absl::StatusOr<InputFile> file = InputFile::Open(path);
    if (file.ok() && file->size() <= max_size && (!longest || file->size() > longest->size())) {
      longest = *std::move(file);
    }
  }
  return longest;
}

// Returns whether a partial file has been idle for much longer than a download waits by default.
bool IsAbandoned(const fs::path& path) {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return !error && written + std::chrono::hours(1) < fs::file_time_type::clock::now();
}

bool IsWhole(const Download& download, const std::string& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return !error && size == download.size.value_or(size);
}

// This process's partial file. Its digest covers just the bytes that were written to it.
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

  // Makes the final file. With `resume`, it starts from what other processes have downloaded.
  absl::Status Complete(bool resume) {
    const std::vector<fs::path> others = FindPartialFiles(final_path_);
    fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (fd_.get() < 0) return absl::ErrnoToStatus(errno, path_);
    if (resume && download_.size && !download_.sha256.empty()) RETURN_IF_ERROR(CopyLongest(others));
    const uint64_t copied = size_;
    const absl::Status received = Receive();
    if (!received.ok() && !absl::IsDataLoss(received)) {
      is_worth_keeping_ |= size_ > copied;
      return Annotate(received, "the download stopped; run again to resume it");
    }
    is_worth_keeping_ = false;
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

  bool has_copied() const { return has_copied_; }

 private:
  absl::Status Append(std::string_view bytes) {
    if (download_.size && size_ + bytes.size() > *download_.size) return absl::DataLossError("");
    RETURN_IF_ERROR(WriteAll(fd_.get(), bytes, path_));
    hash_.Update(bytes);
    size_ += bytes.size();
    if (!bytes.empty()) progress_.Show(size_);
    return absl::OkStatus();
  }

  // The other file is copied and not taken over, because its writer may be alive on another host.
  absl::Status CopyLongest(const std::vector<fs::path>& others) {
    const std::optional<InputFile> source = OpenLongest(others, download_.size.value_or(0));
    if (!source) return absl::OkStatus();
    has_copied_ = true;
    std::vector<char> buffer(size_t{1} << 20);
    while (size_ < source->size()) {
      const size_t count = std::min<uint64_t>(buffer.size(), source->size() - size_);
      // If the file has been removed meanwhile, the rest comes from the hub.
      if (!source->ReadAt(size_, buffer.data(), count).ok()) break;
      RETURN_IF_ERROR(Append({buffer.data(), count}));
    }
    for (const fs::path& other : others) {
      if (IsAbandoned(other) && unlink(other.c_str()) == 0) is_worth_keeping_ = true;
    }
    return absl::OkStatus();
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
  bool has_copied_ = false;
  // Whether the download is unfinished, and this file has bytes that no other partial file has.
  bool is_worth_keeping_ = false;
};

}  // namespace

absl::Status RunDownload(const Download& download, const std::string& path) {
  if (IsWhole(download, path)) return absl::OkStatus();
  std::optional<PartialFile> partial(std::in_place, download, path);
  absl::Status status = partial->Complete(/*resume=*/true);
  if (absl::IsDataLoss(status) && partial->has_copied()) {
    LOG(WARNING) << download.label << " has the wrong SHA-256 after it was resumed; starting again";
    status = partial.emplace(download, path).Complete(/*resume=*/false);
  }
  // Another process may have finished first and removed this one's partial file, and NFS may report
  // a rename as failed that has worked.
  if (!IsWhole(download, path)) return status;
  for (const fs::path& other : FindPartialFiles(path)) unlink(other.c_str());
  return absl::OkStatus();
}

}  // namespace shardwell

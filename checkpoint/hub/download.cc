// A download is hashed as it arrives, so the finished file need not be read again.
#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kMaxAttemptsWithoutProgress = 4;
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
    if (total < kMegabyte || (done < total && absl::Now() - last_shown_ < interval)) return;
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

// Adds the bytes that an earlier run left at `path` to `hash`, and returns their number.
absl::StatusOr<uint64_t> HashExisting(const std::string& path, Sha256& hash) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  std::vector<char> buffer(size_t{1} << 20);
  for (uint64_t at = 0; at < file.size(); at += buffer.size()) {
    const size_t size = std::min<uint64_t>(buffer.size(), file.size() - at);
    RETURN_IF_ERROR(file.ReadAt(at, buffer.data(), size));
    hash.Update(buffer.data(), size);
  }
  return file.size();
}

}  // namespace

absl::Status RunDownload(const Download& download) {
  const std::string partial = download.path + ".incomplete";
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (download.size ? 0 : O_TRUNC);
  const UniqueFd fd(open(partial.c_str(), flags, 0666));
  if (fd.get() < 0) return absl::ErrnoToStatus(errno, partial);
  Sha256 hash;
  ASSIGN_OR_RETURN(uint64_t done, HashExisting(partial, hash));

  ProgressLine progress(download);
  const auto append = [&](std::string_view bytes) {
    RETURN_IF_ERROR(WriteAll(fd.get(), bytes, partial));
    hash.Update(bytes);
    done += bytes.size();
    if (!bytes.empty()) progress.Show(done);
    return absl::OkStatus();
  };
  for (int attempts_without_progress = 0; !download.size || done < *download.size;) {
    const uint64_t before = done;
    const absl::Status status = HttpGet(download.request, done, append);
    if (status.ok()) break;
    attempts_without_progress = done > before ? 0 : attempts_without_progress + 1;
    if (!absl::IsUnavailable(status) || attempts_without_progress == kMaxAttemptsWithoutProgress) {
      return Annotate(status, "the download stopped; run again to resume it");
    }
    absl::SleepFor(absl::Milliseconds(500) * attempts_without_progress);
  }

  if (done != download.size.value_or(done) ||
      (!download.sha256.empty() && ToHex(hash.Finish()) != download.sha256)) {
    unlink(partial.c_str());
    return absl::DataLossError(
        absl::StrCat(download.label,
                     " arrived with the wrong size or SHA-256; run again to download it afresh"));
  }
  if (fsync(fd.get()) != 0 || std::rename(partial.c_str(), download.path.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, download.path);
  }
  return absl::OkStatus();
}

}  // namespace shardwell

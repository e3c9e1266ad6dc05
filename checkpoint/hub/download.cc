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
#include "base/sha256.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kMaxFruitlessTries = 4;
constexpr uint64_t kMegabyte = 1'000'000;

// One line that redraws itself on a terminal; a line now and then in a log.
class Progress {
 public:
  explicit Progress(const Download& download) : download_(download) {}
  ~Progress() {
    if (terminal_ && shown_ != absl::InfinitePast()) std::fputc('\n', stderr);
  }

  void Show(uint64_t done) {
    const uint64_t total = download_.size.value_or(0);
    const absl::Duration interval = terminal_ ? absl::Milliseconds(100) : absl::Seconds(5);
    if (total < kMegabyte || (done < total && absl::Now() - shown_ < interval)) return;
    shown_ = absl::Now();
    const std::string line =
        absl::StrFormat("downloading %s: %d of %d MB (%d%%)", download_.label, done / kMegabyte,
                        total / kMegabyte, done * 100 / total);
    if (terminal_) absl::FPrintF(stderr, "\r%s", line);
    LOG_IF(INFO, !terminal_) << line;
  }

 private:
  const Download& download_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  absl::Time shown_ = absl::InfinitePast();
};

// Adds what an earlier try left at `path` to `hash`, and returns its size.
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

  Progress progress(download);
  const auto append = [&](std::string_view bytes) {
    RETURN_IF_ERROR(WriteAll(fd.get(), bytes, partial));
    hash.Update(bytes);
    done += bytes.size();
    if (!bytes.empty()) progress.Show(done);
    return absl::OkStatus();
  };
  for (int fruitless = 0; !download.size || done < *download.size;) {
    const uint64_t before = done;
    const absl::Status status = Get(download.request, done, append);
    if (status.ok()) break;
    fruitless = done > before ? 0 : fruitless + 1;
    if (!absl::IsUnavailable(status) || fruitless == kMaxFruitlessTries) {
      return Annotate(status, "the download stopped; run again to resume it");
    }
    absl::SleepFor(absl::Milliseconds(500) * fruitless);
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

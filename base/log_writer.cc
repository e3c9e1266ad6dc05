#include "base/log_writer.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>
#include <thread>
#include <utility>

namespace shardwell {
namespace {

bool IsRegularFile(int fd) {
  struct stat info{};
  return fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
}

// Writes all of `text`, however long that takes. Returns false after an error.
bool WriteWhole(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(written);
    } else if (written < 0 && errno == EAGAIN) {
      // Another process has made the shared descriptor non-blocking.
      pollfd wanted{.fd = fd, .events = POLLOUT};
      poll(&wanted, 1, /*timeout=*/-1);
    } else if (written == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

LogWriter::LogWriter(int fd, std::function<std::string(int64_t)> describe_drops)
    : fd_(fd), is_file_(IsRegularFile(fd)), describe_drops_(std::move(describe_drops)) {
  if (!is_file_) std::thread(&LogWriter::RunThread, this).detach();
}

void LogWriter::Write(std::string line, bool vital) {
  const absl::MutexLock lock(mutex_);
  if (queued_bytes_ + line.size() > kMaxQueuedBytes) dropping_ = true;
  if (dropping_ && !vital) {
    ++dropped_;
    ++unreported_drops_;
    return;
  }
  Push({std::move(line)});
  while (is_file_ && !queue_.empty()) Pop(WriteWhole(fd_, queue_.front().line));
}

void LogWriter::Push(Entry entry) {
  queued_bytes_ += entry.line.size();
  queue_.push_back(std::move(entry));
  ++pushed_;
}

void LogWriter::Pop(bool written) {
  const int64_t reported_drops = queue_.front().reported_drops;
  queued_bytes_ -= queue_.front().line.size();
  queue_.pop_front();
  if (!written && reported_drops > 0) {
    unreported_drops_ += reported_drops;
  } else if (!written) {
    ++dropped_;
    ++unreported_drops_;
  }
  if (queued_bytes_ <= kMaxQueuedBytes / 2) dropping_ = false;
  if (written && !dropping_ && unreported_drops_ > 0) {
    Push({describe_drops_(unreported_drops_), unreported_drops_});
    unreported_drops_ = 0;
  }
  ++popped_;
}

void LogWriter::RunThread() {
  // A pipe with no reader then fails the write, and other signals go to the threads that want them.
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto has_lines = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !queue_.empty(); };
  while (true) {
    std::string_view line;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_lines));
      // A deque's elements stay in place while others are added.
      line = queue_.front().line;
    }
    const bool written = WriteWhole(fd_, line);
    const absl::MutexLock lock(mutex_);
    Pop(written);
  }
}

void LogWriter::Flush() const {
  constexpr int kMaxStalledMs = 1000;
  constexpr int kMaxMs = 5000;
  for (int ms = 0, stalled_ms = 0; ms < kMaxMs && stalled_ms < kMaxStalledMs; ++ms) {
    const int64_t popped = popped_;
    if (popped == pushed_) return;
    poll(nullptr, 0, /*timeout=*/1);
    stalled_ms = popped_ == popped ? stalled_ms + 1 : 0;
  }
}

}  // namespace shardwell

// Writes log lines to a descriptor without ever making their callers wait for its reader.
#ifndef SHARDWELL_BASE_LOG_WRITER_H_
#define SHARDWELL_BASE_LOG_WRITER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace shardwell {

// A regular file has no reader to wait for, so a line is in it when Write returns. For a pipe, a
// socket or a terminal, lines are queued for a thread of the writer's own, and dropped if the queue
// is full. The descriptor stays blocking, since other processes share it.
//
// The class is thread-safe. A writer is never destroyed, because its thread may never return.
class LogWriter {
 public:
  // The most bytes that may be queued. That is about 5,000 requests' lines.
  static constexpr size_t kMaxQueuedBytes = size_t{1} << 20;

  // `describe_drops` returns the line that says that this many lines were dropped.
  LogWriter(int fd, std::function<std::string(int64_t)> describe_drops);
  ~LogWriter() = delete;

  // Writes `line` with one system call. If it is `vital`, it is queued even beyond the limit, which
  // is for the few lines that say why the process ends.
  void Write(std::string line, bool vital = false);

  // Waits until the queue is empty, but gives up once it has not moved for a second, and after five
  // in any case. A signal handler may call it.
  void Flush() const;

  // Returns how many lines were dropped, or could not be written.
  int64_t dropped() const { return dropped_; }

 private:
  struct Entry {
    std::string line;
    // For a line from `describe_drops_`, this is the number that it gives.
    int64_t reported_drops = 0;
  };

  void Push(Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Removes the first entry, after the attempt to write it.
  void Pop(bool written) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  [[noreturn]] void RunThread();

  const int fd_;
  const bool is_file_;
  const std::function<std::string(int64_t)> describe_drops_;
  std::atomic<int64_t> dropped_ = 0;
  // The numbers of entries that have entered and left the queue, for Flush.
  std::atomic<int64_t> pushed_ = 0;
  std::atomic<int64_t> popped_ = 0;

  absl::Mutex mutex_;
  std::deque<Entry> queue_ ABSL_GUARDED_BY(mutex_);
  size_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Once the queue is full, lines are dropped until it is half empty. So a slow reader gets long
  // runs of lines, and few gaps.
  bool dropping_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t unreported_drops_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LOG_WRITER_H_

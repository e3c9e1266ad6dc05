// Worker processes that are started again when they end, each on its own device.
#ifndef SHARDWELL_CLI_LOCAL_WORKERS_H_
#define SHARDWELL_CLI_LOCAL_WORKERS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/file.h"
#include "worker/device.h"

namespace shardwell {

// None outlives this object, or this process however it ends. Use it on the main thread: the kernel
// kills them when the thread that started them is gone.
class LocalWorkers {
 public:
  static constexpr absl::Duration kPollPeriod = absl::Milliseconds(50);

  // Each runs `shardwell worker` with these flags, and with its own device.
  LocalWorkers(const std::vector<std::string>& flags, const DeviceChoice& devices, int threads);
  LocalWorkers(const LocalWorkers&) = delete;
  LocalWorkers& operator=(const LocalWorkers&) = delete;
  ~LocalWorkers();

  // Starts those that are due, and kills any that has been frozen for 30 seconds.
  void Poll();

  // From now on, one that ends cleanly is not started again.
  void LetGo() { letting_go_ = true; }
  // Asks each to hand its rank over, and starts none again.
  void Terminate();
  bool running() const;
  // How many have last told ReportReady that they are.
  int ready() const;

  // An error if one of them has failed this many times, with no long life in between.
  absl::Status CheckFailures(int times) const;
  // Whether none is running, and each has been turned away several times.
  bool all_refused() const;

 private:
  struct Slot {
    std::vector<std::string> words;
    pid_t pid = 0;     // 0 while it does not run.
    UniqueFd reports;  // A pipe, with a byte for each call of ReportReady.
    bool ready = false;
    absl::Time started;
    absl::Time due = absl::InfinitePast();
    std::optional<absl::Time> frozen_at;
    int failures = 0;
    int refusals = 0;  // In a row.
    std::string last_end;
  };

  static absl::Status Spawn(Slot& slot);
  static void Start(Slot& slot);
  void Watch(Slot& slot) const;
  void OnEnd(Slot& slot, int status) const;

  std::vector<Slot> slots_;
  bool letting_go_ = false;
  bool terminated_ = false;
};

// For the worker's own process, with its --ready-fd. It never blocks.
void ReportReady(int fd, bool ready);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LOCAL_WORKERS_H_

#ifndef SHARDWELL_CLI_LOCAL_WORKERS_H_
#define SHARDWELL_CLI_LOCAL_WORKERS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/device.h"

namespace shardwell {

// The worker processes of `serve`. None outlives this object, or this process however it ends. Use
// it on the main thread: the kernel kills them when the thread that started them is gone.
class LocalWorkers {
 public:
  LocalWorkers() = default;
  LocalWorkers(const LocalWorkers&) = delete;
  LocalWorkers& operator=(const LocalWorkers&) = delete;
  ~LocalWorkers();

  absl::Status Start(const std::string& coordinator, const DeviceOptions& device);

  // An error if one has exited.
  absl::Status Check();

 private:
  std::vector<pid_t> pids_;
};

// For the worker's own process: dies with `parent`, even if that has gone already.
void DieWithParent(pid_t parent);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LOCAL_WORKERS_H_

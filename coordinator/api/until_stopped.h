// Waits for work that cannot be interrupted, such as a download, but not beyond the server's stop.
#ifndef SHARDWELL_COORDINATOR_API_UNTIL_STOPPED_H_
#define SHARDWELL_COORDINATOR_API_UNTIL_STOPPED_H_

#include <chrono>
#include <future>
#include <stop_token>
#include <thread>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"

namespace shardwell {

// Returns the StatusOr that `work` does, or UNAVAILABLE once `stop` has been requested. The work
// then goes on until the process exits, so it must own all that it uses.
template <typename Work, typename Result = std::invoke_result_t<Work>>
Result RunUntilStopped(const std::stop_token& stop, Work work) {
  constexpr std::chrono::milliseconds kPollPeriod{20};
  std::packaged_task<Result()> task(std::move(work));
  std::future<Result> result = task.get_future();
  if (!stop.stop_requested()) std::thread(std::move(task)).detach();
  while (!stop.stop_requested()) {
    if (result.wait_for(kPollPeriod) == std::future_status::ready) return result.get();
  }
  return absl::UnavailableError("the server is shutting down");
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_UNTIL_STOPPED_H_

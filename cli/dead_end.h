// Decides when `serve`, which has been ready before, can no longer recover.
#ifndef SHARDWELL_CLI_DEAD_END_H_
#define SHARDWELL_CLI_DEAD_END_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/timeouts.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// How the workers that were started for one device have failed, over the supervisor's whole life.
struct WorkerFailures {
  int count = 0;
  // How many of the latest failures in a row were refusals: the worker said that it cannot serve.
  int refusals = 0;
  // Describes the latest failure.
  std::string last;
};

// An *outage* lasts for as long as no group is ready. Only what fails during the present outage
// counts, so a server is never ended for trouble that it keeps recovering from.
//
// A worker is *hopeless* if it has been refused five times in a row. A worker or a group is also
// hopeless if it has failed three times, and last did so after the recovery timeout. The outage is
// a dead end if the other workers and groups are too few to serve, even at the smallest size. It is
// one too if it has lasted for the recovery timeout and two load timeouts, which catches workers
// that hang.
//
// The class has no clock of its own, and is not thread-safe.
class DeadEndDetector {
 public:
  // `min_ranks` is the fewest ranks to which a group may shrink, or 0 if groups never shrink.
  DeadEndDetector(int min_ranks, const Timeouts& timeouts)
      : min_ranks_(min_ranks), timeouts_(timeouts) {}

  // Returns an error that gives the cause if the server is at a dead end. Call it several times a
  // second, with the time that has `elapsed` since the last call.
  absl::Status Check(absl::Duration elapsed, const v1::ServerStatus& status,
                     std::span<const WorkerFailures> workers);
  // Stands in for a call of Check while the server is ready.
  void NoteReady() { outage_.reset(); }

 private:
  // The readings of a count of failures at the start of the outage, and at its recovery timeout.
  struct Marks {
    int64_t at_start = 0;
    int64_t at_timeout = 0;
  };
  struct Outage {
    absl::Duration length;
    // The server's count of recoveries when the outage began.
    int64_t recoveries = 0;
    std::vector<Marks> workers;
    // A group begins a new epoch each time that it has failed to join, so these count epochs.
    std::vector<Marks> groups;
  };

  // Updates `marks`, and returns whether `count` shows that something keeps failing.
  bool KeepsFailing(int64_t count, Marks& marks) const;

  const int min_ranks_;
  const Timeouts timeouts_;
  std::optional<Outage> outage_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CLI_DEAD_END_H_

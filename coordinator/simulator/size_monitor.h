// Watches a simulated cluster change its sizes, and fails the test if it breaks a rule in doing so.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_SIZE_MONITOR_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_SIZE_MONITOR_H_

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/container/inlined_vector.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {

// How often each kind of change has been seen.
struct SizeChanges {
  int64_t shrinks = 0;
  int64_t growths = 0;
  // The resizes that reached their sizes, those that were given up, and those that were refused.
  int64_t resizes = 0;
  int64_t given_up = 0;
  int64_t refused = 0;
  // Of the refusals, those for lack of memory.
  int64_t refused_for_memory = 0;
};

class SizeMonitor {
 public:
  // The arguments must outlive the monitor.
  SizeMonitor(Simulator& sim, const Simulator::Options& options, SizeChanges& changes)
      : sim_(sim), options_(options), changes_(changes) {}

  // Asks for a resize. If it is refused, the cluster must be as it was.
  void Resize(Sizes sizes);
  // Checks the rules. Call it each time that time has advanced.
  void Observe();

  // Returns whether a resize from several groups to several groups is under way.
  bool resizes_several_groups() const { return resizing_ && from_.groups > 1 && to_.groups > 1; }
  // Returns whether every group is ready at the sizes of the flags or of the last whole resize.
  bool HasConverged() const;

 private:
  struct SeenGroup {
    int size = 0;
    bool ready = false;
    absl::InlinedVector<WorkerId, kMaxFakeSize> holders;
  };

  void ObserveGroup(const Group& group);
  void CheckGrowth(const SeenGroup& before, const SeenGroup& after);
  void CheckCounters();

  Simulator& sim_;
  const Simulator::Options& options_;
  SizeChanges& changes_;
  // The sizes before and after the last resize. They are equal unless it is under way.
  Sizes from_{options_.size, options_.groups};
  Sizes to_ = from_;
  bool resizing_ = false;
  bool has_resized_ = false;
  std::map<int, SeenGroup> groups_;
  std::map<WorkerId, absl::Time> spare_since_;
  size_t faults_ = 0;
  int64_t observations_ = 0;
  v1::ServerStatus last_status_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_SIZE_MONITOR_H_

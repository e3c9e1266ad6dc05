// Gets the token masks that one epoch's scheduler asks for, through ClusterOptions::make_masks.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/scheduler.h"
#include "proto/step.pb.h"

namespace shardwell {

// A step's masks are sent once each is made or overdue. The row of an overdue one gets a mask that
// allows every token, and the scheduler drops its result. The class is not thread-safe.
class MaskMaker {
 public:
  struct Events {
    // A step's masks must be sent to every rank.
    std::function<void(rank::Masks)> masks;
    // A sequence that sat out can run again.
    std::function<void()> sequence_ready;
  };

  // `scheduler` and `options` must outlive the maker. Its jobs need not.
  MaskMaker(Scheduler& scheduler, const ClusterOptions& options, Events events);

  // Notes how long a step took. The ranks compute for about as long before they need the masks.
  void RecordStepTime(absl::Duration time);

  // Makes the masks for a step's `request`, which has a row for each of `queries`.
  void MakeForStep(const rank::MaskRequest& request, std::vector<MaskQuery> queries);
  // Makes masks that no step waits for.
  void MakeAhead(std::vector<MaskQuery> queries);

 private:
  struct StepMasks;

  MaskJob JobFor(MaskQuery query, const std::shared_ptr<StepMasks>& step, size_t row);
  void Settle(StepMasks& step) const;
  void Deliver(SequenceId id, std::vector<std::string> masks, MaskCost cost);

  Scheduler& scheduler_;
  const ClusterOptions& options_;
  const Events events_;
  absl::Duration patience_;
  // The jobs, which may outlive the maker, hold weak pointers to this.
  const std::shared_ptr<MaskMaker*> self_ = std::make_shared<MaskMaker*>(this);
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_

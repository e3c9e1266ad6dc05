// Brings LoRA adapters to the ranks of one epoch, so that no worker needs an adapter's files.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ADAPTER_TRANSFERS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ADAPTER_TRANSFERS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/adapter_allocator.h"

namespace shardwell {

// Each rank asks for one chunk after another, so at most one chunk is ever ahead of a plan on its
// stream. The class is not thread-safe.
class AdapterTransfers {
 public:
  // How a load has ended on all ranks. `status` is the first error that any of them gave.
  struct Outcome {
    int slot = 0;
    absl::Status status;
  };

  // The arguments must outlive the object.
  AdapterTransfers(uint64_t epoch, std::span<const Member* const> ranks, const Clock& clock)
      : epoch_(epoch), ranks_(ranks), clock_(clock) {}

  // Tells every rank to fill a slot that is not being filled already.
  void Begin(AdapterLoad load);

  // These take a rank's messages. An error means that the rank does not follow the protocol.
  // OnLoaded gives an outcome once every rank has answered.
  absl::Status OnRequest(int rank, const rank::AdapterRequest& request);
  absl::StatusOr<std::optional<Outcome>> OnLoaded(int rank, const rank::AdapterLoaded& loaded);

  // Returns for how long no transfer has advanced, or zero if none is under way.
  absl::Duration StalledFor() const;

 private:
  struct Transfer {
    std::shared_ptr<const PackedAdapter> adapter;
    // The bytes that each rank has been sent so far, for the ranks that have yet to answer.
    std::map<int, uint64_t> sent;
    absl::Status status;
  };

  const uint64_t epoch_;
  const std::span<const Member* const> ranks_;
  const Clock& clock_;
  std::map<int, Transfer> transfers_;  // By slot.
  absl::Time last_progress_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ADAPTER_TRANSFERS_H_

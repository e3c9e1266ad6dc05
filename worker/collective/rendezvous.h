// How a rank reaches the others of its group: through its accelerator, through shared memory, or
// over gRPC. One thread calls it.
#ifndef SHARDWELL_WORKER_COLLECTIVE_RENDEZVOUS_H_
#define SHARDWELL_WORKER_COLLECTIVE_RENDEZVOUS_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/net/trust.h"
#include "kernels/collective.h"
#include "proto/rank.pb.h"
#include "worker/collective/peer_network.h"
#include "worker/rank.h"

namespace shardwell {

class Rendezvous {
 public:
  Rendezvous(std::string advertise_address, Trust trust)
      : advertise_address_(std::move(advertise_address)), trust_(std::move(trust)) {}

  // Listens if other hosts may have to reach this one, and otherwise stops listening.
  absl::Status Prepare(const rank::Welcome& welcome, bool accelerated);
  // Empty unless it listens.
  std::string address() const { return network_ != nullptr ? network_->address() : ""; }

  // Before each use of NCCL. It fails if this process has kept NCCL on loopback, which cannot be
  // undone, and now has to reach another host.
  absl::Status PrepareNccl(bool one_host);

  // The collective must end before the next Prepare.
  absl::StatusOr<std::unique_ptr<Collective>> Join(const rank::Join& join, Rank& rank, int size,
                                                   absl::Duration timeout);

 private:
  const std::string advertise_address_;
  const Trust trust_;
  std::string host_;
  std::optional<bool> nccl_on_one_host_;  // None until NCCL is first used.
  std::unique_ptr<PeerNetwork> network_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_COLLECTIVE_RENDEZVOUS_H_

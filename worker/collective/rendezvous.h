// Connects a rank to the others of its group: through NCCL, through shared memory, or over gRPC.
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

// Makes each epoch's collective, and holds what outlives an epoch: the gRPC listener, and whether
// NCCL is confined to this host. One thread must make all calls.
class Rendezvous {
 public:
  Rendezvous(std::string advertise_address, Trust trust)
      : advertise_address_(std::move(advertise_address)), trust_(std::move(trust)) {}

  // Starts listening if this is a CPU rank whose group may span hosts, and otherwise stops
  // listening.
  absl::Status Prepare(const rank::Welcome& welcome, bool accelerated);
  // Returns the address of the listener, or an empty string if there is none.
  std::string address() const { return network_ != nullptr ? network_->address() : ""; }

  // Call this before each use of NCCL. If the first call has `one_host`, it confines NCCL to
  // loopback, which cannot be undone. A later call without `one_host` then fails.
  absl::Status PrepareNccl(bool one_host);

  // Makes the collective for the rank's group. It must be destroyed before the next Prepare.
  absl::StatusOr<std::unique_ptr<Collective>> Join(const rank::Join& join, Rank& rank,
                                                   absl::Duration timeout);

 private:
  const std::string advertise_address_;
  const Trust trust_;
  std::string host_;                      // The host on which network_ listens, or empty.
  std::optional<bool> nccl_on_one_host_;  // It is unset until NCCL is first used.
  std::unique_ptr<PeerNetwork> network_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_COLLECTIVE_RENDEZVOUS_H_

// The gRPC service and client by which ranks fetch blocks from one another's host tiers.
#ifndef SHARDWELL_WORKER_TIERS_BLOCK_NETWORK_H_
#define SHARDWELL_WORKER_TIERS_BLOCK_NETWORK_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/net/trust.h"
#include "proto/rank.pb.h"
#include "worker/tiers/host_blocks.h"

namespace shardwell {

// One worker's end of that traffic. It serves the blocks of the worker's rank, and for a while
// those of the rank before, which is then *retired*.
//
// Freeing a GPU's pinned memory waits for the GPU, and must not happen while a graph is captured.
// So the thread that runs steps must make all calls, except those that say otherwise.
class BlockNetwork {
 public:
  // If `advertise_address` is empty, the coordinator says where to listen.
  BlockNetwork(std::string advertise_address, const Trust& trust);
  ~BlockNetwork();

  // Listens as a coordinator has asked, and tells it of all the blocks. If it cannot listen, it
  // logs why, and the worker only fetches.
  void Prepare(const rank::Welcome& welcome);
  // Serves a new rank's blocks. The rank before must have been retired.
  void Offer(std::shared_ptr<HostBlocks> blocks);
  // Notes that the rank has gone. Its blocks replace any that were retired before.
  void Retire();
  // Returns whether it is time for DropRetired. Any thread may call it.
  bool RetiredHaveExpired() const;
  void DropRetired();

  // Returns a shard of the worker at `address`, unverified. Any thread may call it.
  absl::StatusOr<rank::FetchedShard> Fetch(const std::string& address, rank::FetchShard request,
                                           absl::Duration timeout);

 private:
  class Service;
  class Client;

  const std::string advertise_address_;
  const std::unique_ptr<Service> service_;
  const std::unique_ptr<Client> client_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_NETWORK_H_

// Carries the CPU collective between hosts, over a gRPC stream from each rank to each other rank.
#ifndef SHARDWELL_WORKER_COLLECTIVE_PEER_NETWORK_H_
#define SHARDWELL_WORKER_COLLECTIVE_PEER_NETWORK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/net/trust.h"
#include "kernels/cpu/shared_memory_exchange.h"

namespace shardwell {

// One rank's gRPC server, which receives the other ranks' data. It serves any number of epochs.
class PeerNetwork {
 public:
  // Listens on a free port of `host`.
  static absl::StatusOr<std::unique_ptr<PeerNetwork>> Listen(const std::string& host,
                                                             const Trust& trust);
  ~PeerNetwork();

  // Returns the host and port at which other ranks reach this one.
  const std::string& address() const { return address_; }

  // Returns this rank's end of one epoch's exchange. `addresses` is indexed by rank. The streams
  // are opened at their first use. The exchange must not outlive the network.
  std::unique_ptr<Exchange> Connect(const ExchangeOptions& options,
                                    const std::vector<std::string>& addresses);

 private:
  class Service;

  explicit PeerNetwork(const Trust& trust);

  std::unique_ptr<Service> service_;
  std::string address_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_COLLECTIVE_PEER_NETWORK_H_

#ifndef SHARDWELL_WORKER_COLLECTIVE_PEER_NETWORK_H_
#define SHARDWELL_WORKER_COLLECTIVE_PEER_NETWORK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/net/trust.h"
#include "kernels/cpu/shared_memory_exchange.h"

namespace shardwell {

// The CPU collective's transport between hosts: a gRPC stream from each rank to each other rank.
class PeerNetwork {
 public:
  // Listens on a free port of `host`.
  static absl::StatusOr<std::unique_ptr<PeerNetwork>> Listen(const std::string& host,
                                                             const Trust& trust);
  ~PeerNetwork();

  const std::string& address() const { return address_; }

  // `addresses` is by rank. The exchange must not outlive the network.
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

#include "worker/collective/rendezvous.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "kernels/cpu/host_collective.h"
#include "kernels/cuda/collective/nccl_settings.h"
#include "worker/protocol_checks.h"

namespace shardwell {

absl::Status Rendezvous::Prepare(const rank::Welcome& welcome, bool accelerated) {
  std::string host = advertise_address_.empty() ? welcome.address() : advertise_address_;
  if (welcome.address().empty() || accelerated) host.clear();
  if (!host.empty()) RETURN_IF_ERROR(trust_.CheckListener(host, welcome.allow_insecure()));
  if (host != host_) network_.reset();
  if (!host.empty() && network_ == nullptr) {
    ASSIGN_OR_RETURN(network_, PeerNetwork::Listen(host, trust_));
  }
  host_ = host;
  return absl::OkStatus();
}

absl::Status Rendezvous::PrepareNccl(bool one_host) {
  if (!nccl_on_one_host_) {
    nccl_on_one_host_ = one_host;
    if (one_host) cuda::ConfineNcclToThisHost();
  }
  if (one_host || !*nccl_on_one_host_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "its NCCL is set up for one host, and it must start again to reach ranks on another");
}

absl::StatusOr<std::unique_ptr<Collective>> Rendezvous::Join(const rank::Join& join, Rank& rank,
                                                             absl::Duration timeout) {
  const int size = rank.size();
  if (rank.description().needs_unique_id()) {
    return rank.backend().accelerator().Join({join.unique_id(), rank.index(), size, timeout});
  }
  if (size == 1) return MakeHostCollective(nullptr);
  // The id becomes part of the name of the shared memory.
  if (!std::ranges::all_of(join.group_id(), absl::ascii_isxdigit)) return UnfitForEpoch();
  const ExchangeOptions options{join.group_id(), rank.index(), size,
                                absl::ToChronoMilliseconds(timeout)};
  if (join.peer_addresses().empty()) {
    ASSIGN_OR_RETURN(std::unique_ptr<Exchange> exchange, OpenSharedMemoryExchange(options));
    return MakeHostCollective(std::move(exchange));
  }
  if (network_ == nullptr || join.peer_addresses_size() != size) {
    return Invalid("the ranks share no memory; start them with `coordinator` and `worker`");
  }
  return MakeHostCollective(
      network_->Connect(options, {join.peer_addresses().begin(), join.peer_addresses().end()}));
}

}  // namespace shardwell

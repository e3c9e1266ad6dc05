#include "worker/tiers/block_network.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/log.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/host.h"
#include "base/net/rpc.h"
#include "base/sha256.h"
#include "base/status.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {
namespace {

// Retired blocks are kept for this long after their rank has gone, or the next has loaded. The
// group that needs them may have to load first.
constexpr absl::Duration kRetiredLifetime = absl::Minutes(5);
// A request has a block's tokens and little else.
constexpr int kMaxRequestBytes = 16 << 10;
// Each fetch that is being served holds a thread and a copy of its shard. Any more are refused, and
// their callers try again after a pause.
constexpr int kMaxFetchesServed = 64;
constexpr absl::Duration kPauseWhenRefused = absl::Milliseconds(5);
// A worker that has let a fetch time out is not asked again for this long, so that each further
// block goes to the store at once. The time doubles for as long as it never answers, as when a
// firewall is in the way.
constexpr absl::Duration kMinShunTime = absl::Seconds(10);
constexpr absl::Duration kMaxShunTime = absl::Hours(1);
// The connections are all closed when there are this many, since workers come and go.
constexpr size_t kMaxConnections = 256;

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

int64_t EndOfRetirement() { return absl::ToUnixSeconds(absl::Now() + kRetiredLifetime); }

Digest DigestOf(std::string_view secret) { return Sha256().Update(secret).Finish(); }

}  // namespace

class BlockNetwork::Service final : public rank::Blocks::Service {
 public:
  // A rank's blocks, and the number by which the coordinator knows them.
  struct Tier {
    std::shared_ptr<HostBlocks> blocks;
    uint64_t number = 0;
  };

  explicit Service(Trust trust) : trust(std::move(trust)) {}
  ~Service() override { StopListening(); }

  grpc::Status Fetch(grpc::ServerContext* context, const rank::FetchShard* request,
                     rank::FetchedShard* answer) override {
    absl::Status status = trust.Check(*context);
    if (++fetches_ > kMaxFetchesServed) {
      status.Update(absl::ResourceExhaustedError("it is serving too many other ranks"));
    }
    if (status.ok()) status = Serve(*request, *answer);
    --fetches_;
    return ToGrpc(status);
  }

  absl::Status Listen(const std::string& new_host, bool allow_insecure) {
    if (new_host == host) return absl::OkStatus();
    StopListening();
    if (new_host.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(trust.CheckListener(new_host, allow_insecure));
    ASSIGN_OR_RETURN(server_, StartRpcServer(new_host, 0, *this, kMaxRequestBytes, trust.server()));
    host = new_host;
    return absl::OkStatus();
  }

  // The tier is announced even if nobody can fetch from it, since the coordinator routes by it.
  void Announce(const Tier& tier) const {
    if (tier.blocks == nullptr) return;
    tier.blocks->Announce(host.empty() ? "" : JoinHostPort(host, server_.port), tier.number);
  }

  const Trust trust;
  std::string host;  // It is empty while the service does not listen.
  uint64_t last_number = 0;
  // Fetches hold this as readers, so the last reference to a tier is never theirs.
  mutable absl::Mutex mutex;
  Digest secret_digest ABSL_GUARDED_BY(mutex){};
  Tier present ABSL_GUARDED_BY(mutex);
  Tier retired ABSL_GUARDED_BY(mutex);
  std::atomic<int64_t> retired_until = kNever;  // In seconds of Unix time.

 private:
  absl::Status Serve(const rank::FetchShard& request, rank::FetchedShard& answer) {
    const absl::ReaderMutexLock lock(mutex);
    if (DigestOf(request.secret()) != secret_digest) {
      return absl::UnauthenticatedError("the caller is no rank of this worker's coordinator");
    }
    const Tier& tier = request.tier() == present.number ? present : retired;
    if (tier.blocks == nullptr || tier.number != request.tier()) {
      return absl::NotFoundError("the host tier is gone");
    }
    ASSIGN_OR_RETURN(answer, tier.blocks->Serve(request.cache_class(), request.block()));
    return absl::OkStatus();
  }

  void StopListening() {
    if (server_.server != nullptr) server_.server->Shutdown(std::chrono::system_clock::now());
    server_ = {};
    host.clear();
  }

  std::atomic<int> fetches_ = 0;
  RpcServer server_;
};

class BlockNetwork::Client {
 public:
  explicit Client(Trust trust) : trust_(std::move(trust)) {}

  void SetSecret(const std::string& secret) {
    const absl::MutexLock lock(mutex_);
    secret_ = secret;
  }

  absl::StatusOr<rank::FetchedShard> Fetch(const std::string& address, rank::FetchShard request,
                                           absl::Duration timeout) {
    ASSIGN_OR_RETURN(const std::shared_ptr<rank::Blocks::Stub> stub, Prepare(address, request));
    const absl::Time deadline = absl::Now() + timeout;
    rank::FetchedShard shard;
    const auto call = [&] {
      grpc::ClientContext context;
      trust_.Sign(context);
      context.set_deadline(absl::ToChronoTime(deadline));
      return FromGrpc(stub->Fetch(&context, request, &shard));
    };
    absl::Status status = call();
    while (absl::IsResourceExhausted(status) && absl::Now() + kPauseWhenRefused < deadline) {
      absl::SleepFor(kPauseWhenRefused);
      status = call();
    }
    NoteOutcome(address, status);
    RETURN_IF_ERROR(status);
    return shard;
  }

 private:
  struct Peer {
    std::shared_ptr<rank::Blocks::Stub> stub;
    absl::Time shunned_until = absl::InfinitePast();
    absl::Duration shun_time = kMinShunTime;
  };

  void NoteOutcome(const std::string& address, const absl::Status& outcome) {
    const absl::MutexLock lock(mutex_);
    Peer& peer = peers_[address];
    if (outcome.ok()) peer.shun_time = kMinShunTime;
    if (absl::IsDeadlineExceeded(outcome) || absl::IsUnavailable(outcome)) peer.stub = nullptr;
    if (absl::IsDeadlineExceeded(outcome) && peer.shunned_until < absl::Now()) {
      peer.shunned_until = absl::Now() + peer.shun_time;
      peer.shun_time = std::min(2 * peer.shun_time, kMaxShunTime);
    }
  }

  // Adds the secret to `request`, and returns the connection on which to send it.
  absl::StatusOr<std::shared_ptr<rank::Blocks::Stub>> Prepare(const std::string& address,
                                                              rank::FetchShard& request) {
    const absl::MutexLock lock(mutex_);
    request.set_secret(secret_);
    if (peers_.size() >= kMaxConnections && !peers_.contains(address)) peers_.clear();
    Peer& peer = peers_[address];
    if (absl::Now() < peer.shunned_until)
      return absl::UnavailableError("it has not been answering");
    if (peer.stub == nullptr)
      peer.stub = rank::Blocks::NewStub(OpenChannel(address, trust_.channel()));
    return peer.stub;
  }

  const Trust trust_;
  absl::Mutex mutex_;
  std::string secret_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Peer> peers_ ABSL_GUARDED_BY(mutex_);
};

BlockNetwork::BlockNetwork(std::string advertise_address, const Trust& trust)
    : advertise_address_(std::move(advertise_address)),
      service_(std::make_unique<Service>(trust)),
      client_(std::make_unique<Client>(trust)) {}

BlockNetwork::~BlockNetwork() = default;

void BlockNetwork::Prepare(const rank::Welcome& welcome) {
  const bool is_given = !advertise_address_.empty() && !welcome.blocks_host().empty();
  const absl::Status status = service_->Listen(
      is_given ? advertise_address_ : welcome.blocks_host(), welcome.allow_insecure());
  LOG_IF(WARNING, !status.ok()) << "other ranks cannot fetch this one's blocks (see "
                                   "--advertise-address): "
                                << status.message();
  client_->SetSecret(welcome.blocks_secret());
  const absl::MutexLock lock(service_->mutex);
  service_->secret_digest = DigestOf(welcome.blocks_secret());
  service_->Announce(service_->retired);
  service_->Announce(service_->present);
}

void BlockNetwork::Offer(std::shared_ptr<HostBlocks> blocks) {
  const absl::MutexLock lock(service_->mutex);
  service_->present = {std::move(blocks), ++service_->last_number};
  service_->Announce(service_->present);
  if (service_->retired.blocks != nullptr) service_->retired_until = EndOfRetirement();
}

void BlockNetwork::Retire() {
  const absl::MutexLock lock(service_->mutex);
  Service::Tier gone = std::exchange(service_->present, {});
  if (gone.blocks != nullptr && !gone.blocks->empty()) {
    std::swap(gone, service_->retired);
    service_->retired_until = EndOfRetirement();
  }
  if (gone.blocks != nullptr) gone.blocks->Close();
}

bool BlockNetwork::RetiredHaveExpired() const {
  return absl::ToUnixSeconds(absl::Now()) > service_->retired_until;
}

void BlockNetwork::DropRetired() {
  const absl::MutexLock lock(service_->mutex);
  if (service_->retired.blocks != nullptr) service_->retired.blocks->Close();
  service_->retired = {};
  service_->retired_until = kNever;
}

absl::StatusOr<rank::FetchedShard> BlockNetwork::Fetch(const std::string& address,
                                                       rank::FetchShard request,
                                                       absl::Duration timeout) {
  return client_->Fetch(address, std::move(request), timeout);
}

}  // namespace shardwell

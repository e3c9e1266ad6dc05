#include "worker/collective/peer_network.h"

#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "base/host.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "kernels/cpu/spin.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {
namespace {

// Holds what the other ranks have sent in one epoch. A peer may send before this rank has
// connected, so whichever comes first creates the inbox.
struct Inbox {
  // A rank is never more than one round ahead.
  static constexpr size_t kMaxQueued = 2;

  absl::Mutex mutex;
  // The queue of each sender, by its rank.
  std::map<int, std::deque<std::string>> messages ABSL_GUARDED_BY(mutex);
  bool aborted ABSL_GUARDED_BY(mutex) = false;
  // The number of messages that have come, from all senders. It can be watched without the lock.
  std::atomic<int64_t> arrivals = 0;
};

// An Exchange that writes to each peer's Push stream, and reads from this rank's Inbox.
class NetworkExchange final : public Exchange {
 public:
  NetworkExchange(ExchangeOptions options, const std::vector<std::string>& addresses,
                  std::shared_ptr<Inbox> inbox, const Trust& trust)
      : options_(std::move(options)),
        inbox_(std::move(inbox)),
        peers_(options_.size),
        messages_(options_.size) {
    for (int rank = 0; rank < options_.size; ++rank) {
      Peer& peer = peers_[rank];
      peer.address = addresses[rank];
      if (rank != options_.rank) peer.channel = OpenChannel(peer.address, trust.channel());
      trust.Sign(peer.context);
      peer.received.resize(kMaxFloats);
      messages_[rank] = peer.received.data();
    }
  }

  ~NetworkExchange() override {
    Abort();
    for (Peer& peer : peers_) {
      if (peer.stream != nullptr) peer.stream->Finish();
    }
  }

  float* Outbox() override { return peers_[options_.rank].received.data(); }

  absl::StatusOr<std::span<const float* const>> Swap(int count) override {
    rank::PeerChunk chunk;
    chunk.set_group_id(options_.group_id);
    chunk.set_rank(options_.rank);
    chunk.set_data(Outbox(), count * sizeof(float));
    absl::Duration timeout = absl::FromChrono(options_.timeout);
    for (int rank = 0; rank < options_.size; ++rank) {
      // A failed write means that the peer has died. The coordinator gets a moment to abort the
      // epoch before this rank reports a failure of its own.
      if (rank != options_.rank && !peers_[rank].Send(chunk)) timeout = absl::Seconds(5);
    }
    expected_arrivals_ += options_.size - 1;
    cpu::SpinUntil([this] { return inbox_->arrivals >= expected_arrivals_; });
    for (int rank = 0; rank < options_.size; ++rank) {
      if (rank != options_.rank) RETURN_IF_ERROR(Receive(rank, chunk.data().size(), timeout));
    }
    return messages_;
  }

  void Abort() override {
    for (Peer& peer : peers_) peer.context.TryCancel();
    const absl::MutexLock lock(inbox_->mutex);
    inbox_->aborted = true;
  }

 private:
  struct Peer {
    // Returns false if the stream is broken. A write to a frozen peer blocks until the channel's
    // keepalive times out.
    bool Send(const rank::PeerChunk& chunk) {
      if (stream == nullptr) stream = rank::Peer::NewStub(channel)->Push(&context, &closed);
      return stream->Write(chunk);
    }

    std::string address;
    std::shared_ptr<grpc::Channel> channel;
    grpc::ClientContext context;
    rank::PeerClosed closed;
    std::unique_ptr<grpc::ClientWriter<rank::PeerChunk>> stream;
    std::vector<float> received;
  };

  // Waits for the next message from `rank`, which must have `bytes` bytes, and copies it to that
  // peer's `received`.
  absl::Status Receive(int rank, size_t bytes, absl::Duration timeout) {
    const absl::MutexLock lock(inbox_->mutex);
    std::deque<std::string>& queue = inbox_->messages[rank];
    const auto should_wake = [&]() ABSL_SHARED_LOCKS_REQUIRED(inbox_->mutex) {
      return inbox_->aborted || !queue.empty();
    };
    if (!inbox_->mutex.AwaitWithTimeout(absl::Condition(&should_wake), timeout)) {
      return absl::DeadlineExceededError(
          absl::StrCat("rank ", rank, " at ", peers_[rank].address,
                       " did not answer; if that address is wrong, give it --advertise-address"));
    }
    if (inbox_->aborted) return absl::AbortedError("the collective was aborted");
    if (queue.front().size() != bytes) {
      return absl::InternalError(absl::StrCat("rank ", rank, " is out of step"));
    }
    std::memcpy(peers_[rank].received.data(), queue.front().data(), bytes);
    queue.pop_front();
    return absl::OkStatus();
  }

  const ExchangeOptions options_;
  const std::shared_ptr<Inbox> inbox_;
  std::vector<Peer> peers_;  // Indexed by rank. This rank's own entry only holds the outbox.
  std::vector<const float*> messages_;  // Points to each peer's `received`.
  int64_t expected_arrivals_ = 0;
};

}  // namespace

class PeerNetwork::Service final : public rank::Peer::Service {
 public:
  explicit Service(Trust trust) : trust(std::move(trust)) {}

  // Returns the epoch's inbox, and creates it if need be. It lasts while a stream or an exchange
  // holds it.
  std::shared_ptr<Inbox> InboxOf(const std::string& group_id) {
    const absl::MutexLock lock(mutex_);
    std::erase_if(inboxes_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Inbox> inbox = inboxes_[group_id].lock();
    if (inbox == nullptr) inboxes_[group_id] = inbox = std::make_shared<Inbox>();
    return inbox;
  }

  grpc::Status Push(grpc::ServerContext* context, grpc::ServerReader<rank::PeerChunk>* reader,
                    rank::PeerClosed* /*closed*/) override {
    if (const absl::Status status = trust.Check(*context); !status.ok()) return ToGrpc(status);
    const absl::Cleanup count_out = [this] { --streams_; };
    if (++streams_ > kMaxStreams) return ToGrpc(absl::ResourceExhaustedError("too many streams"));
    rank::PeerChunk chunk;
    if (!reader->Read(&chunk)) return grpc::Status::OK;
    const std::shared_ptr<Inbox> inbox = InboxOf(chunk.group_id());
    const int sender = chunk.rank();
    do {
      const absl::MutexLock lock(inbox->mutex);
      std::deque<std::string>& queue = inbox->messages[sender];
      if (queue.size() == Inbox::kMaxQueued) return ToGrpc(Invalid("the sender is out of step"));
      queue.push_back(std::move(*chunk.mutable_data()));
      ++inbox->arrivals;
    } while (reader->Read(&chunk));
    return grpc::Status::OK;
  }

  const Trust trust;
  RpcServer server;

 private:
  // Each incoming stream takes a thread, and a dead peer's stream stays open for up to 30 seconds.
  static constexpr int kMaxStreams = 1024;

  std::atomic<int> streams_ = 0;
  absl::Mutex mutex_;
  std::map<std::string, std::weak_ptr<Inbox>> inboxes_ ABSL_GUARDED_BY(mutex_);
};

PeerNetwork::PeerNetwork(const Trust& trust) : service_(std::make_unique<Service>(trust)) {}

PeerNetwork::~PeerNetwork() {
  if (auto& server = service_->server.server) server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<std::unique_ptr<PeerNetwork>> PeerNetwork::Listen(const std::string& host,
                                                                 const Trust& trust) {
  // The extra kilobyte is for the chunk's other fields.
  constexpr int kMaxChunkBytes = Exchange::kMaxFloats * sizeof(float) + 1024;
  std::unique_ptr<PeerNetwork> network(new PeerNetwork(trust));
  Service& service = *network->service_;
  ASSIGN_OR_RETURN(service.server,
                   StartRpcServer(host, 0, service, kMaxChunkBytes, trust.server()));
  network->address_ = JoinHostPort(host, service.server.port);
  return network;
}

std::unique_ptr<Exchange> PeerNetwork::Connect(const ExchangeOptions& options,
                                               const std::vector<std::string>& addresses) {
  return std::make_unique<NetworkExchange>(options, addresses, service_->InboxOf(options.group_id),
                                           service_->trust);
}

}  // namespace shardwell

#include "worker/transport.h"

#include <utility>

#include "absl/synchronization/mutex.h"
#include "base/net/local_socket.h"
#include "base/net/rpc.h"
#include "base/task_queue.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {
namespace {

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(const std::string& address, const Trust& trust)
      : stub_(rank::Cluster::NewStub(OpenChannel(address, trust.channel()))) {
    trust.Sign(context_);
  }

  void Open() override {
    stream_ = stub_->Attach(&context_);
    const absl::MutexLock lock(mutex_);
    writer_ = std::make_unique<TaskQueue>();
  }

  bool Read(rank::CoordinatorMessage& message) override { return stream_->Read(&message); }

  absl::Status Finish() override {
    std::unique_ptr<TaskQueue> writer;
    {
      const absl::MutexLock lock(mutex_);
      writer = std::move(writer_);
    }
    // This joins the writing thread, which must end before the stream does.
    writer.reset();
    return FromGrpc(stream_->Finish());
  }

  void Send(rank::WorkerMessage message) override {
    const absl::MutexLock lock(mutex_);
    if (writer_ == nullptr) return;
    writer_->Post([this, message = std::move(message)] { stream_->Write(message); });
  }

  void Cancel() override { context_.TryCancel(); }

 private:
  const std::unique_ptr<rank::Cluster::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<rank::WorkerMessage, rank::CoordinatorMessage>> stream_;
  absl::Mutex mutex_;
  // The thread that writes, since a gRPC write can block. It is null unless the stream is open.
  std::unique_ptr<TaskQueue> writer_ ABSL_GUARDED_BY(mutex_);
};

class LocalTransport final : public Transport {
 public:
  explicit LocalTransport(const std::string& address) : socket_(LocalSocket::Connect(address)) {}

  void Open() override {}

  bool Read(rank::CoordinatorMessage& message) override {
    return socket_.ok() && (*socket_)->Read(message, kMaxInternalMessageBytes);
  }

  absl::Status Finish() override {
    Cancel();
    return socket_.ok() ? absl::UnavailableError("it hung up") : socket_.status();
  }

  void Send(rank::WorkerMessage message) override {
    if (socket_.ok()) (*socket_)->Send(message);
  }

  void Cancel() override {
    if (socket_.ok()) (*socket_)->Close();
  }

 private:
  const absl::StatusOr<std::unique_ptr<LocalSocket>> socket_;
};

}  // namespace

std::unique_ptr<Transport> MakeTransport(const std::string& address, const Trust& trust) {
  if (IsLocalAddress(address)) return std::make_unique<LocalTransport>(address);
  return std::make_unique<GrpcTransport>(address, trust);
}

}  // namespace shardwell

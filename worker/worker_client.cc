#include "worker/worker_client.h"

#include <atomic>
#include <chrono>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {

struct WorkerClient::State {
  State(std::string coordinator, WorkerOptions options)
      : address(std::move(coordinator)),
        worker(std::move(options),
               [this](rank::WorkerMessage message) { Send(std::move(message)); }) {}

  void Send(rank::WorkerMessage message) {
    writer.Post([this, message = std::move(message)] {
      if (!closed) stream->Write(message);
    });
  }

  absl::Status Serve() {
    Send(worker.Registration());
    for (rank::CoordinatorMessage message; stream->Read(&message);) {
      if (message.has_shutdown()) {
        const std::string& error = message.shutdown().error();
        return error.empty() ? absl::OkStatus() : absl::FailedPreconditionError(error);
      }
      worker.Handle(std::exchange(message, {}));
    }
    if (stopped) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("lost the coordinator at ", address,
                                               " (it must be the address of its --cluster-port)"));
  }

  const std::string address;
  std::atomic<bool> stopped = false;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<rank::WorkerMessage, rank::CoordinatorMessage>> stream;
  bool closed = false;  // The writer's.
  TaskQueue writer;
  Worker worker;
};

WorkerClient::WorkerClient(std::string coordinator, WorkerOptions options)
    : state_(std::make_unique<State>(std::move(coordinator), std::move(options))) {}

WorkerClient::~WorkerClient() = default;

absl::Status WorkerClient::Run() {
  State& state = *state_;
  const auto channel = OpenChannel(state.address);
  if (!channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(2))) {
    LOG(INFO) << "waiting for the coordinator at " << state.address;
  }
  state.context.set_wait_for_ready(true);
  state.stream = rank::Cluster::NewStub(channel)->Attach(&state.context);
  const absl::Status status = state.Serve();
  if (!state.worker.Finish(absl::Now() + absl::Seconds(30))) {
    LOG(WARNING) << "the cache store is too slow; some blocks were not saved";
  }
  // The coordinator takes the end of the stream to mean that the saves are done.
  state.context.TryCancel();
  state.writer.Post([&state] {
    state.closed = true;
    state.stream->Finish();
  });
  state.writer.Drain();
  return status;
}

void WorkerClient::Stop() {
  state_->stopped = true;
  state_->context.TryCancel();
}

}  // namespace shardwell

#include "cli/resuming_stream.h"

#include <thread>

#include "absl/time/clock.h"

namespace shardwell {
namespace {

// A signal's handler can do no more than set the flag.
std::jthread CancelOn(const std::atomic<bool>& interrupted, grpc::ClientContext& context) {
  return std::jthread([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !interrupted) absl::SleepFor(absl::Milliseconds(20));
    if (interrupted) context.TryCancel();
  });
}

}  // namespace

absl::Status StreamAndResume(Client& client, v1::GenerateRequest request, absl::Duration patience,
                             absl::FunctionRef<void(const v1::GenerateResponse&)> receive,
                             const std::atomic<bool>* interrupted) {
  bool begun = false;
  absl::Time deadline;
  for (int tries = 1;; ++tries, client.Next()) {
    grpc::ClientContext context;
    client.Sign(context);
    const std::jthread watcher =
        interrupted != nullptr ? CancelOn(*interrupted, context) : std::jthread();
    const auto stream = client.stub().GenerateStream(&context, request);
    bool heard = false;
    bool ended = false;
    for (v1::GenerateResponse response; stream->Read(&response); begun = heard = true) {
      if (response.has_seed()) request.set_seed(response.seed());
      // To the receiver it is one stream, which opens once.
      if (begun) {
        response.clear_request_id();
        response.clear_seed();
      }
      for (const v1::Choice& choice : response.choices()) {
        request.mutable_resume_output_ids()->Add(choice.token_ids().begin(),
                                                 choice.token_ids().end());
      }
      ended = response.has_usage();
      receive(response);
    }
    const grpc::Status status = stream->Finish();
    if (ended) return absl::OkStatus();
    if (interrupted != nullptr && *interrupted) return absl::CancelledError("interrupted");
    if (heard) deadline = absl::Now() + patience;
    if (!Client::IsOutage(status) ||
        (begun ? absl::Now() >= deadline : tries == client.servers())) {
      return client.Explain(status);
    }
    if (!heard && tries % client.servers() == 0) absl::SleepFor(absl::Milliseconds(250));
  }
}

}  // namespace shardwell

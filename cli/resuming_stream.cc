// Implements the retry loop of StreamAndResume.
#include "cli/resuming_stream.h"

#include <string>
#include <thread>

#include "absl/time/clock.h"

namespace shardwell {
namespace {

// Returns a thread that cancels the call once `interrupted` is true. It polls, because a signal
// handler can safely do no more than set the flag.
std::jthread CancelOn(const std::atomic<bool>& interrupted, grpc::ClientContext& context) {
  return std::jthread([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !interrupted) absl::SleepFor(absl::Milliseconds(20));
    if (interrupted) context.TryCancel();
  });
}

}  // namespace

absl::Status StreamAndResume(Client& client, v1::GenerateRequest request,
                             absl::Duration resume_timeout,
                             absl::FunctionRef<void(const v1::GenerateResponse&)> receive,
                             const std::atomic<bool>* interrupted) {
  // Whether any attempt has received a response.
  bool stream_started = false;
  std::string weight_version;
  absl::Time deadline;
  for (int attempt = 1;; ++attempt, client.SwitchToNextServer()) {
    grpc::ClientContext context;
    client.AddApiKey(context);
    const std::jthread watcher =
        interrupted != nullptr ? CancelOn(*interrupted, context) : std::jthread();
    const auto stream = client.stub().GenerateStream(&context, request);
    // Whether this attempt has received a response.
    bool attempt_answered = false;
    bool ended = false;
    for (v1::GenerateResponse response; stream->Read(&response);) {
      if (stream_started && response.weight_version() != weight_version) {
        context.TryCancel();
        return absl::FailedPreconditionError(
            "the stream broke, and the server that would continue it has other weights");
      }
      weight_version = response.weight_version();
      if (response.has_seed()) request.set_seed(response.seed());
      // The receiver sees one stream, and only its first response has these fields.
      if (stream_started) {
        response.clear_request_id();
        response.clear_seed();
      }
      for (const v1::Choice& choice : response.choices()) {
        request.mutable_resume_output_ids()->Add(choice.token_ids().begin(),
                                                 choice.token_ids().end());
      }
      // Only the last response has the usage.
      ended = response.has_usage();
      receive(response);
      stream_started = true;
      attempt_answered = true;
    }
    const grpc::Status status = stream->Finish();
    if (ended) return absl::OkStatus();
    if (interrupted != nullptr && *interrupted) return absl::CancelledError("interrupted");
    if (attempt_answered) deadline = absl::Now() + resume_timeout;
    const bool give_up =
        stream_started ? absl::Now() >= deadline : attempt == client.server_count();
    if (!Client::IsOutage(status) || give_up) return client.ExplainError(status);
    // Pause after each round of the servers.
    if (!attempt_answered && attempt % client.server_count() == 0)
      absl::SleepFor(absl::Milliseconds(250));
  }
}

}  // namespace shardwell

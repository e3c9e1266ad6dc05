#include "cli/resuming_stream.h"

#include "absl/time/clock.h"

namespace shardwell {

absl::Status StreamAndResume(Client& client, v1::GenerateRequest request, absl::Duration patience,
                             absl::FunctionRef<void(const v1::GenerateResponse&)> receive) {
  bool begun = false;
  absl::Time deadline;
  for (int tries = 1;; ++tries, client.Next()) {
    grpc::ClientContext context;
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
    if (heard) deadline = absl::Now() + patience;
    if (!Client::IsOutage(status) ||
        (begun ? absl::Now() >= deadline : tries == client.servers())) {
      return client.Explain(status);
    }
    if (!heard && tries % client.servers() == 0) absl::SleepFor(absl::Milliseconds(250));
  }
}

}  // namespace shardwell

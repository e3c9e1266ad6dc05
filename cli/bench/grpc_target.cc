// Sends the benchmark's requests with the GenerateStream RPC.
#include "cli/bench/grpc_target.h"

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell::bench {
namespace {

v1::GenerateRequest ToProto(const Request& request) {
  v1::GenerateRequest out;
  out.mutable_prompt_token_ids()->Add(request.token_ids.begin(), request.token_ids.end());
  for (const Message& message : request.messages) {
    v1::ChatMessage& added = *out.mutable_chat()->add_messages();
    added.set_role(message.role);
    added.set_content(message.content);
  }
  out.set_max_tokens(request.output_tokens);
  out.set_ignore_eos(true);
  out.set_temperature(request.temperature);
  out.set_seed(request.seed);
  return out;
}

// Streams one request to its end, and records when each message with tokens arrives.
absl::StatusOr<Reply> Send(Client& client, absl::Duration timeout, const Request& request) {
  const v1::GenerateRequest proto = ToProto(request);
  grpc::ClientContext context;
  client.AddApiKey(context);
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  Reply reply{.sent = Clock::now()};
  const auto stream = client.stub().GenerateStream(&context, proto);
  for (v1::GenerateResponse response; stream->Read(&response);) {
    if (response.has_usage()) {
      reply.has_usage = true;
      reply.input_tokens = response.usage().prompt_tokens();
      reply.cached_tokens = response.usage().cached_tokens();
      reply.output_tokens = response.usage().completion_tokens();
    }
    if (response.choices().empty()) continue;
    const v1::Choice& choice = response.choices(0);
    reply.text += choice.text();
    if (choice.token_ids().empty()) continue;
    if (reply.arrivals.empty()) reply.first_message_tokens = choice.token_ids_size();
    reply.ended = reply.arrivals.emplace_back(Clock::now());
  }
  const absl::Status status = client.ExplainError(stream->Finish());
  if (absl::IsDeadlineExceeded(status)) return Annotate(status, "--request-timeout passed");
  RETURN_IF_ERROR(status);
  if (reply.arrivals.empty()) return absl::DataLossError("the stream ended without a token");
  return reply;
}

}  // namespace

absl::StatusOr<Target> OpenGrpcTarget(Client& client, absl::Duration timeout) {
  // This call also creates the stub, so the connections' threads only read the client.
  ASSIGN_OR_RETURN(const v1::ModelInfo model, client.GetModelInfo());
  const auto connect = [&client, timeout]() -> Connection {
    return std::bind_front(Send, std::ref(client), timeout);
  };
  return Target{.model = model.name(), .vocab_size = model.vocab_size(), .connect = connect};
}

}  // namespace shardwell::bench

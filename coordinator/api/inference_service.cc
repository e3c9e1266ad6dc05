#include "coordinator/api/inference_service.h"

#include <memory>
#include <optional>
#include <vector>

#include "base/status.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request.h"
#include "coordinator/api/response_builder.h"

namespace shardwell {
namespace {

// A request's sequences, which have consecutive ids.
struct Sequences {
  Engine* engine;
  uint64_t first;
  int count;

  void CancelAll() const {
    for (int i = 0; i < count; ++i) engine->Cancel(SequenceId{first + i});
  }
};

// Receives a request's outputs, in order.
struct Generation {
  void operator()(absl::StatusOr<SequenceOutput> output) {
    if (!reply) return;
    if (output.ok() && output->finish == Finish::kFailed) {
      output = absl::InternalError(
          "no token could be sampled: the model's logits are not finite, or every token is ruled "
          "out");
    }
    if (!output.ok()) {
      sequences.CancelAll();
      return std::exchange(reply, nullptr)(output.status());
    }
    const auto index = static_cast<int>(static_cast<uint64_t>(output->id) - sequences.first);
    std::optional<v1::GenerateResponse> response = builder.Add(index, *output);
    if (!response) return;
    if (!response->choices(0).matched_stop().empty()) sequences.engine->Cancel(output->id);
    if (!stream) MergeResponse(*response, whole);
    if (response->has_usage()) {
      std::exchange(reply, nullptr)(std::move(stream ? *response : whole));
    } else if (stream) {
      reply(*std::move(response));
    }
  }

  Sequences sequences;
  ResponseBuilder builder;
  bool stream;
  InferenceService::Reply reply;
  v1::GenerateResponse whole;
};

}  // namespace

absl::Status InferenceService::Offload(size_t bytes, absl::AnyInvocable<void()> task) {
  if (offloaded_ >= kMaxUnpreparedRequests || offloaded_bytes_ + bytes > kMaxUnpreparedBytes) {
    return absl::ResourceExhaustedError("too many requests are waiting; try again later");
  }
  ++offloaded_;
  offloaded_bytes_ += bytes;
  readers_.Post([this, bytes, task = std::move(task)]() mutable {
    task();
    --offloaded_;
    offloaded_bytes_ -= bytes;
  });
  return absl::OkStatus();
}

void InferenceService::Drain() {
  readers_.Drain();
  writers_.Drain();
}

absl::StatusOr<InferenceService::Canceller> InferenceService::Generate(
    const v1::GenerateRequest& request, bool stream, Reply reply) {
  ASSIGN_OR_RETURN(const PreparedRequest prepared, PrepareRequest(request, model_));
  const Sequences sequences{&engine_, engine_.NewSequenceIds(prepared.choices), prepared.choices};
  const auto generation = std::make_shared<Generation>(sequences, ResponseBuilder(model_, prepared),
                                                       stream, std::move(reply));
  if (generation->builder.ended_before_it_began()) {
    return Invalid("`resume_output_ids` holds a stop string; there is nothing to resume");
  }
  std::vector<SequenceSpec> specs(prepared.choices, prepared.sequence);
  for (int i = 0; i < prepared.choices; ++i) {
    specs[i].id = SequenceId{sequences.first + i};
    specs[i].sampling.set_choice(i);
    if (i == 0) continue;
    specs[i].fork_of = specs[0].id;
    specs[i].sampling.clear_prompt_logprobs();
  }
  engine_.Submit(std::move(specs), [generation, strand = std::make_shared<Strand>(writers_)](
                                       absl::StatusOr<SequenceOutput> output) {
    strand->Post(
        [generation, output = std::move(output)]() mutable { (*generation)(std::move(output)); });
  });
  return [sequences] { sequences.CancelAll(); };
}

v1::ServerStatus InferenceService::GetStatus() const {
  v1::ServerStatus status = engine_.Describe();
  status.set_model(model_.info.name());
  return status;
}

}  // namespace shardwell

// Submits a request's sequences to the engine, and turns their outputs into replies.
#include "coordinator/api/generation.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/api/metrics.h"
#include "coordinator/cluster/engine.h"
#include "text/grammar/grammar.h"

namespace shardwell {

Generation::Generation(const GenerationContext& context, PreparedRequest request, GenerateCall call)
    : context_(context),
      request_(std::move(request)),
      strand_(std::make_shared<Strand>(context.threads)),
      call_(std::move(call)),
      choices_(request_.prompts.size() * request_.choices),
      first_sequence_id_(context.engine.NewSequenceIds(static_cast<int>(choices_.size()))) {}

void Generation::Start(absl::StatusOr<std::shared_ptr<Constraint>> constraint) {
  strand_->Post([this, self = shared_from_this(), constraint = std::move(constraint)] {
    if (!call_.reply) return;
    absl::Status status = constraint.status();
    if (status.ok() && *constraint != nullptr) status = AttachConstraint(**constraint);
    if (builder_.resumed_output_has_stop_string())
      status = InvalidField("resume_output_ids", "holds a stop string; there is nothing to resume");
    if (!status.ok()) return Fail(status);
    for (int prompt = 0; prompt < request_.prompts.size(); ++prompt) SubmitPrompt(prompt);
  });
}

void Generation::Cancel() {
  cancelled_ = true;
  strand_->Post([self = shared_from_this()] {
    self->Fail(absl::CancelledError("the request was cancelled"));
  });
}

absl::Status Generation::AttachConstraint(const Constraint& constraint) {
  for (Choice& choice : choices_) choice.constraint = constraint.Sibling();
  const SequenceSpec& first = request_.prompts[0];
  if (first.tokens.output().empty()) return absl::OkStatus();
  // Asking for masks after the resumed tokens makes the grammar check them.
  choices_[0].constraint->Masks(0, first.tokens.output(), {});
  return AnnotateField(choices_[0].constraint->status(), "resume_output_ids");
}

void Generation::SubmitPrompt(int prompt) {
  std::vector<SequenceSpec> specs(request_.choices, request_.prompts[prompt]);
  for (int i = 0; i < request_.choices; ++i) {
    const int index = prompt * request_.choices + i;
    specs[i].id = SequenceId{first_sequence_id_ + index};
    specs[i].request = SequenceId{first_sequence_id_};
    specs[i].sampling.set_choice(i);
    if (const auto& constraint = choices_[index].constraint)
      specs[i].masks = std::bind_front(&Constraint::Masks, constraint);
    if (i == 0) continue;
    // The later choices share the first one's prompt, and only the first one scores it.
    specs[i].fork_of = specs[0].id;
    specs[i].sampling.clear_prompt_logprobs();
  }
  context_.engine.Submit(
      std::move(specs), [self = shared_from_this()](absl::StatusOr<SequenceOutput> output) {
        self->strand_->Post(
            [self, output = std::move(output)]() mutable { self->OnOutput(std::move(output)); });
      });
}

void Generation::OnOutput(absl::StatusOr<SequenceOutput> output) {
  if (!call_.reply || cancelled_) return;
  if (!output.ok()) return Fail(output.status());
  const auto index = static_cast<int>(static_cast<uint64_t>(output->id) - first_sequence_id_);
  if (output->finish == Finish::kFailed) {
    const auto& constraint = choices_[index].constraint;
    if (constraint != nullptr && !constraint->status().ok()) return Fail(constraint->status());
    return Fail(
        absl::InternalError("no token could be sampled: the model's logits are not finite, or "
                            "every token is ruled out"));
  }
  std::optional<v1::GenerateResponse> response = builder_.Add(index, *output);
  if (!response) return;
  // The scheduler sees no text, so it does not know that a stop string has ended the sequence.
  if (!response->choices(0).matched_stop().empty()) context_.engine.Cancel(output->id);
  RecordMetrics(response->choices(0));
  if (call_.stream) {
    *response->mutable_usage_so_far() = builder_.usage();
  } else {
    MergeResponse(*response, merged_);
  }
  if (response->has_usage()) {
    SendLastReply(std::move(call_.stream ? *response : merged_));
  } else if (call_.stream) {
    call_.reply(*std::move(response));
  }
}

void Generation::RecordMetrics(const v1::Choice& part) {
  const absl::Time now = absl::Now();
  Metrics& metrics = context_.metrics;
  Choice& choice = choices_[part.index()];
  if (choice.first_output) {
    metrics.OnNextTokens(now - choice.last_output);
  } else {
    metrics.OnFirstToken(now - call_.arrival);
    choice.first_output = now;
  }
  first_output_ = first_output_.value_or(now);
  choice.last_output = now;
  choice.tokens += part.token_ids_size();
  choice.ended = part.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
  if (!choice.ended) return;
  metrics.OnChoiceFinished(
      {.reason = part.finish_reason() == v1::FINISH_REASON_LENGTH ? "length" : "stop",
       .prompt_tokens = request_.prompts[part.index() / request_.choices].prompt_length(),
       .generated_tokens = choice.tokens,
       .time_to_first_token = *choice.first_output - call_.arrival,
       .total_time = now - call_.arrival});
}

void Generation::Fail(const absl::Status& error) {
  if (!call_.reply) return;
  // A request that is turned away before any output counts once, as a refusal, and not as a failure
  // of each choice.
  const bool refused =
      !first_output_ && (absl::IsResourceExhausted(error) || absl::IsInvalidArgument(error));
  if (refused) context_.metrics.OnRefusal(absl::IsResourceExhausted(error));
  for (size_t i = 0; i < choices_.size(); ++i) {
    if (choices_[i].ended) continue;
    context_.engine.Cancel(SequenceId{first_sequence_id_ + i});
    if (!refused)
      context_.metrics.OnChoiceFinished({.reason = absl::IsCancelled(error) ? "abort" : "error"});
  }
  SendLastReply(error);
}

void Generation::SendLastReply(absl::StatusOr<v1::GenerateResponse> last) {
  if (context_.log_requests) {
    const auto since_arrival = [this](absl::Time time) {
      return absl::ToInt64Milliseconds(time - call_.arrival);
    };
    const v1::Usage& usage = builder_.usage();
    // An error's message may quote the request, so only its code is logged.
    std::vector<LogField> fields = {{"request_id", request_.id},
                                    {"status", absl::StatusCodeToString(last.status().code())},
                                    {"prompt_tokens", usage.prompt_tokens()},
                                    {"cached_tokens", usage.cached_tokens()},
                                    {"completion_tokens", usage.completion_tokens()},
                                    {"total_ms", since_arrival(absl::Now())}};
    if (first_output_) fields.push_back({"first_token_ms", since_arrival(*first_output_)});
    LogEvent("request", fields);
  }
  const auto reply = std::exchange(call_.reply, nullptr);
  reply(std::move(last));
}

}  // namespace shardwell

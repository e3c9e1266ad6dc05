// Submits a request's sequences to the engine, and turns their outputs into messages.
#include "coordinator/api/generation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request_log.h"
#include "coordinator/api/request_trace.h"
#include "coordinator/api/restricted_masks.h"
#include "coordinator/cluster/engine.h"
#include "text/grammar/grammar.h"

namespace shardwell {

Generation::Generation(const GenerationContext& context, PreparedRequest request, GenerateCall call,
                       const AnswerMemory& memory)
    : context_(context),
      request_(std::move(request)),
      memory_(memory),
      strand_(std::make_shared<Strand>(context.threads)),
      call_(std::move(call)),
      choices_(request_.prompts.size() * request_.choices),
      first_sequence_id_(context.engine.NewSequenceIds(static_cast<int>(choices_.size()))) {}

void Generation::Start() {
  strand_->Post([this, self = shared_from_this()] {
    if (!request_.grammar) return Submit(/*constraint=*/nullptr);
    cancel_compilation_ = context_.grammar_compiler.Compile(
        std::exchange(*request_.grammar, {}),
        [self](absl::StatusOr<std::shared_ptr<Constraint>> constraint) {
          self->strand_->Post(
              [self, constraint = std::move(constraint)] { self->Submit(constraint); });
        });
  });
}

void Generation::Cut() {
  strand_->Post([this, self = shared_from_this()] {
    was_cut_ = true;
    FailAtOnce(CutError());
  });
}

void Generation::End(bool sent_whole) {
  ending_ = true;
  strand_->Post([this, self = shared_from_this(), sent_whole] {
    const absl::Status lost =
        was_cut_ ? CutError() : absl::CancelledError("the client has gone away");
    call_.responder.reset();
    Fail(lost);
    // A mask may still be in the making, even for a choice that a stop string has ended.
    if (choices_[0].constraint != nullptr) choices_[0].constraint->Cancel();
    const absl::Status status = result_->ok() && !sent_whole ? lost : *result_;
    if (context_.tracer != nullptr) ExportTrace(status);
    if (was_refused_) return;
    RequestLog::Outcome outcome{
        .status = status, .usage = builder_.usage(), .total_time = absl::Now() - call_.arrival};
    if (first_token_) outcome.time_to_first_token = first_token_->since_arrival;
    context_.log.OnEnded(request_.id, outcome);
  });
}

void Generation::Submit(const absl::StatusOr<std::shared_ptr<Constraint>>& constraint) {
  if (result_ || ending_) return;
  if (!constraint.ok()) return Fail(constraint.status());
  if (builder_.resumed_output_has_stop_string()) {
    return Fail(
        InvalidField("resume_output_ids", "holds a stop string; there is nothing to resume"));
  }
  if (*constraint != nullptr) {
    for (Choice& choice : choices_) choice.constraint = (*constraint)->Sibling();
  }
  const absl::ReaderMutexLock lock(context_.submissions);
  for (int prompt = 0; prompt < request_.prompts.size(); ++prompt) SubmitPrompt(prompt);
}

void Generation::SubmitPrompt(int prompt) {
  std::vector<SequenceSpec> specs(request_.choices, request_.prompts[prompt]);
  for (int i = 0; i < request_.choices; ++i) {
    const int index = prompt * request_.choices + i;
    specs[i].id = SequenceId{first_sequence_id_ + index};
    specs[i].request = SequenceId{first_sequence_id_};
    specs[i].sampling.set_choice(i);
    specs[i].masks = StartMasks(index);
    specs[i].sampling.set_constrained(specs[i].masks != nullptr);
    if (i == 0) continue;
    // The later choices share the first one's prompt, and only the first one scores it.
    specs[i].fork_of = specs[0].id;
    specs[i].sampling.clear_prompt_logprobs();
  }
  context_.engine.Submit(
      std::move(specs),
      [self = shared_from_this()](absl::StatusOr<SequenceOutput> output) {
        self->strand_->Post(
            [self, output = std::move(output)]() mutable { self->OnOutput(std::move(output)); });
      },
      [self = shared_from_this(), prompt](Phase phase, std::optional<int> group) {
        self->timeline_.Enter(prompt, phase, group, absl::Now());
      });
}

MaskSource Generation::StartMasks(int index) {
  Choice& choice = choices_[index];
  MaskSource grammar;
  if (choice.constraint != nullptr)
    grammar = std::bind_front(&Constraint::Masks, choice.constraint);
  if (request_.token_rules == nullptr) return grammar;
  choice.restricted_masks = std::make_shared<RestrictedMasks>(
      request_.token_rules, /*prompt=*/index / request_.choices, std::move(grammar));
  return std::bind_front(&RestrictedMasks::Masks, choice.restricted_masks);
}

void Generation::OnOutput(absl::StatusOr<SequenceOutput> output) {
  if (result_ || ending_) return;
  if (!output.ok()) return Fail(output.status());
  const SequenceId id = output->id;
  const auto index = static_cast<int>(static_cast<uint64_t>(id) - first_sequence_id_);
  if (const absl::Status checked = CheckOutput(*output, choices_[index]); !checked.ok())
    return Fail(checked);
  weight_version_ = output->weight_version;
  std::optional<CompactResponse> response = builder_.Add(index, *std::move(output));
  if (!response) return;
  // The scheduler sees no text, so it does not know that a stop string has ended the sequence.
  if (!response->message.choices(0).matched_stop().empty()) context_.engine.Cancel(id);
  RecordMetrics(response->message.choices(0));
  if (response->message.has_usage()) result_ = absl::OkStatus();
  unsent_.Push(*std::move(response));
  if (!result_) {
    if (const absl::Status covered = CoverOutput(); !covered.ok()) return FailAtOnce(covered);
  }
  SendWaitingMessages();
}

absl::Status Generation::CheckOutput(const SequenceOutput& output, const Choice& choice) const {
  if (weight_version_ && output.weight_version != *weight_version_) {
    return absl::UnavailableError(
        "the weights were replaced before this request could finish; send it again");
  }
  const bool has_failed = output.finish == Finish::kFailed;
  if (!request_.finish_pooled) return has_failed ? SamplingError(choice) : absl::OkStatus();
  if (!has_failed && output.pooled.size() == request_.pooled_width) return absl::OkStatus();
  return absl::InternalError("an input could not be pooled: the model's output is not finite");
}

absl::Status Generation::SamplingError(const Choice& choice) const {
  const absl::Status grammar =
      choice.constraint != nullptr ? choice.constraint->status() : absl::OkStatus();
  if (grammar.ok()) {
    if (choice.restricted_masks != nullptr) RETURN_IF_ERROR(choice.restricted_masks->status());
    return absl::InternalError(
        "no token could be sampled: the model's logits are not finite, or every token is ruled "
        "out");
  }
  // The grammar checks the resumed tokens when it makes the first mask.
  const bool has_only_resumed = choice.tokens == 0 && !request_.prompts[0].tokens.output().empty();
  return has_only_resumed ? AnnotateField(grammar, "resume_output_ids") : grammar;
}

absl::Status Generation::CoverOutput() {
  const size_t held = memory_.fixed + builder_.usage().completion_tokens() * memory_.per_token +
                      unsent_.bytes() + call_.responder->kept_output_bytes();
  if (held <= memory_.reserved) return absl::OkStatus();
  if (call_.stream && unsent_.bytes() > memory_.reserved + kMaxUnreservedUnsentBytes)
    return absl::ResourceExhaustedError("the client is not reading its stream");
  return call_.memory->TryOverdraw(held);
}

void Generation::RecordMetrics(const v1::Choice& part) {
  const absl::Time now = absl::Now();
  Metrics& metrics = context_.metrics;
  Choice& choice = choices_[part.index()];
  const int prompt = part.index() / request_.choices;
  if (choice.first_token) {
    metrics.OnNextTokens(now - choice.last_output);
  } else {
    const Timeline::Wait wait = timeline_.WaitUntil(prompt, now);
    choice.first_token = {.since_arrival = now - call_.arrival,
                          .queue_time = wait.queue,
                          .prefill_time = wait.prefill};
    metrics.OnFirstToken(*choice.first_token);
  }
  if (!first_token_) first_token_ = choice.first_token;
  last_output_ = choice.last_output = now;
  choice.tokens += part.token_ids_size();
  choice.ended = part.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
  if (!choice.ended) return;
  metrics.OnChoiceFinished(
      {.reason = part.finish_reason() == v1::FINISH_REASON_LENGTH ? "length" : "stop",
       .prompt_tokens = request_.prompts[prompt].prompt_length(),
       .generated_tokens = choice.tokens,
       .first_token = *choice.first_token,
       .total_time = now - call_.arrival});
  const std::span siblings(&choices_[part.index() - part.index() % request_.choices],
                           request_.choices);
  if (!std::ranges::all_of(siblings, &Choice::ended)) return;
  metrics.OnPromptFinished(std::ranges::max_element(siblings, {}, &Choice::tokens)->tokens);
  timeline_.End(prompt, now);
}

void Generation::ExportTrace(const absl::Status& status) const {
  Span server = ServerSpan(request_.id, call_.route, call_.arrival, status);
  DescribeRequest(request_, builder_.usage(), server);
  if (first_token_) DescribeLatencies(*first_token_, last_output_ - call_.arrival, server);
  const std::vector<Span> phases = PhaseSpans(timeline_, server);
  context_.tracer->Export(call_.caller, server, phases);
}

void Generation::Fail(const absl::Status& error) {
  if (result_) return;
  result_ = error;
  if (cancel_compilation_) cancel_compilation_();
  for (int prompt = 0; prompt < request_.prompts.size(); ++prompt)
    timeline_.End(prompt, absl::Now());
  // A request that is turned away before any output counts once, as a refusal, and not as a failure
  // of each choice. If the cause is that no group can serve it, it counts as both.
  const bool is_plain_refusal =
      !first_token_ && (absl::IsResourceExhausted(error) || absl::IsInvalidArgument(error) ||
                        absl::IsOutOfRange(error));
  was_refused_ = is_plain_refusal || (!first_token_ && absl::IsUnavailable(error));
  if (was_refused_) context_.log.OnRefused(request_.id, call_.route, error);
  for (size_t i = 0; i < choices_.size(); ++i) {
    if (choices_[i].ended) continue;
    context_.engine.Cancel(SequenceId{first_sequence_id_ + i});
    if (!is_plain_refusal)
      context_.metrics.OnChoiceFinished({.reason = absl::IsCancelled(error) ? "abort" : "error"});
  }
  SendWaitingMessages();
}

void Generation::FailAtOnce(const absl::Status& error) {
  if (call_.responder == nullptr) return;
  unsent_ = ResponseQueue(call_.stream);
  call_.memory->Resize(
      std::max(memory_.reserved, memory_.fixed + call_.responder->kept_output_bytes()));
  if (!result_) return Fail(error);
  // The responder is busy, or it would have taken the last message. It gets the error when it
  // resumes.
  if (result_->ok()) result_ = error;
}

void Generation::SendWaitingMessages() {
  while (call_.responder != nullptr && !responder_is_busy_) {
    if (!unsent_.has_next()) {
      if (result_) std::exchange(call_.responder, nullptr)->SendError(*result_);
      return;
    }
    CompactResponse response = unsent_.Pop();
    const bool is_last = response.message.has_usage();
    responder_is_busy_ = !call_.responder->Send(std::move(response), [self = shared_from_this()] {
      self->strand_->Post([self] {
        self->responder_is_busy_ = false;
        self->SendWaitingMessages();
      });
    });
    if (is_last) call_.responder.reset();
  }
}

}  // namespace shardwell

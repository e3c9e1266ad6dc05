// The life of one request to generate or to pool, from when it has been checked until its answer
// has been sent.
#ifndef SHARDWELL_COORDINATOR_API_GENERATION_H_
#define SHARDWELL_COORDINATOR_API_GENERATION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/task_queue.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/response_builder.h"
#include "coordinator/api/response_queue.h"
#include "coordinator/api/timeline.h"

namespace shardwell {

class Constraint;
class Engine;
class GrammarCompiler;
class RequestLog;
class RestrictedMasks;
class Tracer;

// What all the generations of one server share.
struct GenerationContext {
  const ServedModel& model;
  Engine& engine;
  GrammarCompiler& grammar_compiler;
  Metrics& metrics;
  const RequestLog& log;
  const Tracer* tracer;  // It is null without --otlp-traces-endpoint.
  TaskQueue& threads;    // The threads on which the generations' strands run.
  // A generation holds this as a reader while it submits its prompts, so that a change of weights
  // comes before all of them or after all of them.
  absl::Mutex& submissions;
};

// Runs one request: it compiles the grammar, submits the sequences, builds the messages from their
// outputs, passes those to the responder as fast as the client reads, and records the request in
// the metrics, the log and a trace. It must be owned by a shared_ptr. Any thread may call the
// public functions, since the work is done on a strand, which runs one task at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `context` must outlive the generation. `call.memory` has been resized to `memory.reserved`.
  Generation(const GenerationContext& context, PreparedRequest request, GenerateCall call,
             const AnswerMemory& memory);

  // Compiles the request's grammar, if it has one, and then submits its sequences. Call it once,
  // before the others.
  void Start();
  // Stops the sequences, drops what the client has yet to be sent, and sends CutError.
  void Cut();
  // Stops whatever still runs, and logs the request. The front end calls it once, when it has sent
  // the last message or an error, or has lost its client.
  void End(bool sent_whole);

  // Returns the name of the model or of the adapter that answers.
  const std::string& model_name() const { return request_.model; }

 private:
  // The progress of one choice.
  struct Choice {
    // These are null unless the request has a grammar, and unless it has TokenRules.
    std::shared_ptr<Constraint> constraint;
    std::shared_ptr<RestrictedMasks> restricted_masks;
    int tokens = 0;
    std::optional<Metrics::FirstToken> first_token;
    absl::Time last_output;
    bool ended = false;
  };

  // Submits the sequences. `constraint` is the compiled grammar, or null if there is none.
  void Submit(const absl::StatusOr<std::shared_ptr<Constraint>>& constraint);
  // Submits the choices of one prompt. Each prompt is routed to a group on its own.
  void SubmitPrompt(int prompt);
  // Returns the source of the token masks of the choice at `index`, or null if it needs none.
  MaskSource StartMasks(int index);
  // Handles new tokens of one sequence, or the failure of a prompt's sequences.
  void OnOutput(absl::StatusOr<SequenceOutput> output);
  // Checks that the answer may be built from `output`, which is the next of `choice`.
  absl::Status CheckOutput(const SequenceOutput& output, const Choice& choice) const;
  // Returns why no token could be sampled for `choice`.
  absl::Status SamplingError(const Choice& choice) const;
  void RecordMetrics(const v1::Choice& part);
  // Exports the spans of the request, which has ended with `status`.
  void ExportTrace(const absl::Status& status) const;
  // Grows the reservation if the output has outgrown it. An error must end the request.
  absl::Status CoverOutput();
  // Cancels the unfinished choices, and sends `error` after the messages that wait. It does nothing
  // if every choice has finished, or after an earlier error.
  void Fail(const absl::Status& error);
  // Fails like Fail, but first drops the messages that wait, and does so even if they are the last.
  void FailAtOnce(const absl::Status& error);
  // Sends messages for as long as the responder takes them, and after the last one any error.
  void SendWaitingMessages();

  const GenerationContext& context_;
  // Its grammar is moved out to be compiled.
  PreparedRequest request_;
  const AnswerMemory memory_;
  const std::shared_ptr<Strand> strand_;
  // This is set as soon as End is called, so that outputs that are still on the strand are skipped.
  std::atomic<bool> ending_ = false;

  // `call_.responder` is null once the last message or the error has been passed to it.
  GenerateCall call_;
  ResponseBuilder builder_{context_.model, request_};
  ResponseQueue unsent_{call_.stream};
  // Whether the responder has yet to call `resume`.
  bool responder_is_busy_ = false;
  // Choice `i` of prompt `p` is at `p * request_.choices + i`.
  std::vector<Choice> choices_;
  // The sequences have consecutive ids from this one, in the order of `choices_`.
  const uint64_t first_sequence_id_;
  std::function<void()> cancel_compilation_;
  Timeline timeline_{static_cast<int>(request_.prompts.size()),
                     /*keeps_intervals=*/context_.tracer != nullptr};
  // The weights that have computed the output so far.
  std::optional<std::string> weight_version_;
  // These are about the first and the last token of any choice.
  std::optional<Metrics::FirstToken> first_token_;
  absl::Time last_output_;
  // This is set once no more output will come: to OK if every choice has finished.
  std::optional<absl::Status> result_;
  bool was_refused_ = false;
  bool was_cut_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GENERATION_H_

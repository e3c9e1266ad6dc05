// The life of one request to generate, from when it has been checked until its last reply.
#ifndef SHARDWELL_COORDINATOR_API_GENERATION_H_
#define SHARDWELL_COORDINATOR_API_GENERATION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/task_queue.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/response_builder.h"

namespace shardwell {

class Constraint;
class Engine;
class Metrics;

// What all the generations of one server share.
struct GenerationContext {
  const ServedModel& model;
  Engine& engine;
  Metrics& metrics;
  TaskQueue& threads;  // The threads on which the generations' strands run.
  bool log_requests;
};

// Runs one request: it submits the sequences, builds the replies from their outputs, and records
// the request in the metrics and the log. It must be owned by a shared_ptr. Any thread may call the
// public functions, since the work is done on a strand, which runs one task at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `context` must outlive the generation.
  Generation(const GenerationContext& context, PreparedRequest request, GenerateCall call);

  const PreparedRequest& request() const { return request_; }
  bool cancelled() const { return cancelled_; }

  // Submits the request's sequences. `constraint` is its compiled grammar, or null if it has none.
  // If it is an error, that becomes the reply.
  void Start(absl::StatusOr<std::shared_ptr<Constraint>> constraint);
  // Stops the sequences and replies with CANCELLED, unless the last reply has been sent.
  void Cancel();

 private:
  // The progress of one choice.
  struct Choice {
    std::shared_ptr<Constraint> constraint;
    int tokens = 0;
    std::optional<absl::Time> first_output;
    absl::Time last_output;
    bool ended = false;
  };

  // Gives each choice its own state of the grammar, and checks that resumed tokens obey it.
  absl::Status AttachConstraint(const Constraint& constraint);
  // Submits the choices of one prompt. Each prompt is routed to a group on its own.
  void SubmitPrompt(int prompt);
  // Handles new tokens of one sequence, or the failure of a prompt's sequences.
  void OnOutput(absl::StatusOr<SequenceOutput> output);
  void RecordMetrics(const v1::Choice& part);
  // Cancels the unfinished choices, and sends `error` as the last reply.
  void Fail(const absl::Status& error);
  // Logs the request and sends `last`.
  void SendLastReply(absl::StatusOr<v1::GenerateResponse> last);

  const GenerationContext& context_;
  const PreparedRequest request_;
  const std::shared_ptr<Strand> strand_;
  std::atomic<bool> cancelled_ = false;

  // `call_.reply` is null once the last reply has been sent.
  GenerateCall call_;
  ResponseBuilder builder_{context_.model, request_};
  // Choice `i` of prompt `p` is at `p * request_.choices + i`.
  std::vector<Choice> choices_;
  // The sequences have consecutive ids from this one, in the order of `choices_`.
  const uint64_t first_sequence_id_;
  std::optional<absl::Time> first_output_;
  // The response so far, if the request is not streamed.
  v1::GenerateResponse merged_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GENERATION_H_

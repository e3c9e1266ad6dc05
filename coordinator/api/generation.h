#ifndef SHARDWELL_COORDINATOR_API_GENERATION_H_
#define SHARDWELL_COORDINATOR_API_GENERATION_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "base/task_queue.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/request.h"
#include "coordinator/api/response_builder.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {

class Constraint;

// How a front end wants a request answered.
struct Call {
  bool stream = false;  // Otherwise there is a single reply.
  absl::Time arrival = absl::Now();
  // Called in order, never under the engine's lock; it must not block. The last call has an error
  // or the usage.
  std::function<void(absl::StatusOr<v1::GenerateResponse>)> reply;
};

// One request, from when it has been checked until its last reply, which is measured and logged.
// Any thread may call it: the work is done on a strand.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  struct Context {
    const ServedModel& model;
    Engine& engine;
    Metrics& metrics;
    TaskQueue& threads;
    bool logs;
  };

  // `context` must outlive it.
  Generation(const Context& context, PreparedRequest request, Call call);

  const PreparedRequest& request() const { return request_; }
  bool cancelled() const { return cancelled_; }

  // With its grammar compiled, or null if it has none.
  void Start(absl::StatusOr<std::shared_ptr<Constraint>> constraint);
  void Cancel();

 private:
  struct Choice {
    std::shared_ptr<Constraint> constraint;
    int tokens = 0;
    std::optional<absl::Time> first_output;
    absl::Time last_output;
    bool ended = false;
  };

  absl::Status Constrain(const Constraint& constraint);
  void Submit(int prompt);
  void OnOutput(absl::StatusOr<SequenceOutput> output);
  void Measure(const v1::Choice& part);
  void Fail(const absl::Status& why);
  void End(absl::StatusOr<v1::GenerateResponse> last);

  const Context& context_;
  const PreparedRequest request_;
  const std::shared_ptr<Strand> strand_;
  std::atomic<bool> cancelled_ = false;

  Call call_;  // Its reply is null after the last.
  ResponseBuilder builder_{context_.model, request_};
  std::vector<Choice> choices_;
  const uint64_t first_id_;  // Its sequences have consecutive ids.
  std::optional<absl::Time> first_output_;
  v1::GenerateResponse whole_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GENERATION_H_

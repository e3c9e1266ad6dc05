// The request path that the gRPC and HTTP front ends share. They only convert to and from
// shardwell.v1 messages, and call this.
#ifndef SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/memory_budget.h"
#include "base/task_queue.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class Engine;
class GrammarCompiler;
struct GenerationContext;

// Checks requests, compiles their grammars, and runs them on the engine. It owns the threads that
// do so, and is thread-safe.
class InferenceService {
 public:
  // Cancels a request. Replies may still come for a moment. A call after the last reply does
  // nothing.
  using Canceller = std::function<void()>;

  // `model` and `engine` must outlive the service.
  InferenceService(const ServedModel& model, Engine& engine, bool log_requests);
  ~InferenceService();

  // Runs `task` on a thread that may spend time on a request's text, unlike those that do I/O or
  // schedule. `bytes` is the request's size. Returns RESOURCE_EXHAUSTED, without running the task,
  // if too many requests or too many bytes are waiting.
  absl::Status Offload(size_t bytes, absl::AnyInvocable<void()> task);

  // Checks and tokenizes `request`, and starts it. That can be slow, so call this from an offloaded
  // task. If it returns an error, `call.reply` is never called.
  absl::StatusOr<Canceller> Generate(const v1::GenerateRequest& request, GenerateCall call);

  // Waits until every request has had its last reply. The engine must have stopped.
  void Drain();

  // Returns what `shardwell status` shows.
  v1::ServerStatus GetStatus() const;
  // Returns the metrics in Prometheus's text format.
  std::string GetMetrics() const { return metrics_.ToPrometheusText(GetStatus()); }
  // Returns whether the cluster takes requests.
  bool ready() const;
  const ServedModel& model() const { return model_; }

 private:
  // Counts a refusal, and returns the error for it.
  absl::Status RefuseAsOverloaded();

  const ServedModel& model_;
  Engine& engine_;
  Metrics metrics_;
  MemoryBudget memory_{size_t{2} << 30};
  const std::unique_ptr<const GenerationContext> context_;
  std::atomic<int> offloaded_requests_ = 0;
  std::atomic<size_t> offloaded_bytes_ = 0;
  // These threads parse and tokenize requests.
  TaskQueue request_threads_{4};
  // These threads detokenize outputs and write replies.
  TaskQueue response_threads_{2};
  // Its threads post to `response_threads_`, so it is destroyed first.
  const std::unique_ptr<GrammarCompiler> grammar_compiler_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

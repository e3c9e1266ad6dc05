// The request path that the gRPC and HTTP front ends share. They only convert to and from
// shardwell.v1 messages, and call this.
#ifndef SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/memory_budget.h"
#include "base/task_queue.h"
#include "coordinator/api/adapter_registry.h"
#include "coordinator/api/generate_call.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/request_log.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class Engine;
class Generation;
class GrammarCompiler;
struct GenerationContext;
class Tracer;

// Checks requests, and runs them on the engine. It owns the threads that do so, and is thread-safe.
//
// A front end takes a request through CheckAdmission when its headers arrive, Offload when its body
// has, and then Start. It reports each refusal to log(), and that of a request to generate or to
// pool also to TraceRefusal.
class InferenceService {
 public:
  // Tells the service whether a request's last message or error has been sent, or its client has
  // gone. In the second case the request is cancelled. It must be called once.
  using EndReporter = std::function<void(bool sent_whole)>;

  // The arguments must outlive the service. `tracer` may be null.
  InferenceService(const ServedModel& model, AdapterRegistry& adapters, Engine& engine,
                   MemoryBudget& budget, bool log_requests, const Tracer* tracer);
  // The engine must have stopped, and every request's end must have been reported.
  ~InferenceService();

  // Returns an error if the server is stopping, and so takes no new request.
  absl::Status CheckAdmission() const;

  // Runs `task` on a thread that may spend time on a request's text, unlike those that do I/O or
  // schedule. `bytes` is the size of that text. Texts of very different sizes have different
  // threads, so that a small one never waits for a large one.
  void Offload(size_t bytes, absl::AnyInvocable<void()> task);

  // These check and tokenize `request`, and start it. That can be slow, so call them from an
  // offloaded task. If one returns an error, the responder is never called. The last two do not
  // stream, and answer in CompactResponse::pooled.
  absl::StatusOr<EndReporter> Start(const v1::GenerateRequest& request, GenerateCall call);
  absl::StatusOr<EndReporter> Start(const v1::EmbedRequest& request, GenerateCall call);
  absl::StatusOr<EndReporter> Start(const v1::ScoreRequest& request, GenerateCall call);

  // Runs `change` at a moment when the engine has all of each request's prompts, or none of them.
  void BetweenRequests(absl::FunctionRef<void()> change);

  // Exports the span of a request that is refused before Start has started it. A
  // caller who lacks the API key gets none, so that strangers cannot fill the receiver.
  void TraceRefusal(const TraceContext& caller, std::string_view id, std::string_view route,
                    absl::Time arrival, const absl::Status& error) const;

  // Returns the reporter for a request that generates nothing, and is logged only if a stop cuts
  // its answer short.
  EndReporter LogIfCut(std::string id, std::string route) const;

  // Fails readiness and refuses new requests. Those that have been admitted go on.
  void BeginDraining();
  // Ends every request to generate or to pool with CutError.
  void CutOpenRequests();
  // Returns CutError once CutOpenRequests has been called, after which no work should begin.
  absl::Status CheckNotCut() const { return cut_ ? CutError() : absl::OkStatus(); }

  // Returns what `shardwell status` shows.
  v1::ServerStatus GetStatus() const;
  // Returns the model's description, with what `status` says has changed since the start.
  v1::ModelInfo GetModelInfo(const v1::ServerStatus& status) const;
  // Returns the metrics in Prometheus's text format.
  std::string GetMetrics() const { return metrics_.ToPrometheusText(GetStatus(), budget_); }
  // Returns the most tokens of prompt and output that every group takes: the model's context, or
  // less if a KV pool cannot hold that. While no group has a pool, it returns the last known value.
  int MaxModelLen() const;
  // Returns whether the cluster takes requests.
  bool ready() const;
  const ServedModel& model() const { return model_; }
  AdapterRegistry& adapters() const { return adapters_; }
  MemoryBudget& budget() const { return budget_; }
  // Returns whether requests are traced. If not, a front end need not read their TraceContext.
  bool traces() const { return tracer_ != nullptr; }
  const RequestLog& log() const { return log_; }

 private:
  // `model_name` is the request's `model`.
  template <typename Request>
  absl::StatusOr<EndReporter> StartRequest(const Request& request, const std::string& model_name,
                                           GenerateCall call);

  const ServedModel& model_;
  AdapterRegistry& adapters_;
  Engine& engine_;
  MemoryBudget& budget_;
  Metrics metrics_;
  const RequestLog log_;
  const Tracer* const tracer_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> cut_ = false;
  mutable std::atomic<int> last_max_model_len_ = model_.info.max_model_len();

  // These threads detokenize outputs and encode short messages.
  TaskQueue response_threads_{2};
  const std::unique_ptr<GrammarCompiler> grammar_compiler_;
  absl::Mutex submissions_;
  const std::unique_ptr<const GenerationContext> context_;
  mutable absl::Mutex mutex_;
  // The requests whose end has yet to be reported.
  absl::flat_hash_set<std::shared_ptr<Generation>> open_ ABSL_GUARDED_BY(mutex_);

  // These threads run offloaded tasks.
  TaskQueue small_text_threads_{4};
  TaskQueue medium_text_threads_;
  TaskQueue large_text_threads_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

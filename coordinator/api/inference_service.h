// The one request path. The gRPC and HTTP front ends only convert, and call this.
#ifndef SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "coordinator/api/generation.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/served_model.h"
#include "coordinator/cluster/engine.h"
#include "proto/shardwell.pb.h"
#include "text/grammar/grammar.h"

namespace shardwell {

// Thread-safe.
class InferenceService {
 public:
  // Stops the work. Replies may still come for a moment; harmless after the last one.
  using Canceller = std::function<void()>;

  InferenceService(const ServedModel& model, Engine& engine, bool log_requests);
  ~InferenceService();

  // Runs `task` on a thread that may spend time on a request's text, unlike those that do I/O or
  // schedule. RESOURCE_EXHAUSTED if too many, or too many `bytes` of them, are waiting.
  absl::Status Offload(size_t bytes, absl::AnyInvocable<void()> task);

  // Call from an offloaded task. After an error here there is no reply.
  absl::StatusOr<Canceller> Generate(const v1::GenerateRequest& request, Call call);

  // Once the engine has stopped: waits until every request has had its last reply. Returns false if
  // a grammar is still being compiled, which nothing can interrupt, and which destruction would
  // wait for.
  bool Drain();

  v1::ServerStatus GetStatus() const;
  std::string GetMetrics() const { return metrics_.Expose(GetStatus()); }
  bool ready() const { return engine_.ready(); }
  const ServedModel& model() const { return model_; }

 private:
  absl::Status Overloaded();

  const ServedModel& model_;
  Engine& engine_;
  Metrics metrics_;
  GrammarCompiler grammars_;
  const Generation::Context context_;
  std::atomic<int> uncompiled_ = 0;
  std::atomic<int> offloaded_ = 0;
  std::atomic<size_t> offloaded_bytes_ = 0;
  TaskQueue readers_{4};
  // A grammar can take seconds, for which other requests must not wait.
  TaskQueue compilers_{2};
  TaskQueue writers_{2};
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_INFERENCE_SERVICE_H_

// The administrative calls, which the gRPC and HTTP front ends share. They change a running server.
#ifndef SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_
#define SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "checkpoint/model_files.h"
#include "coordinator/api/request_log.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class Engine;
class InferenceService;

// A front end passes each call through Access::CheckAdmin, and then calls its method here. No
// method blocks. Each logs the call's outcome and then gives it to `answer`, once, on any thread. A
// call runs to its end even if its client has gone. The class is thread-safe.
class AdminService {
 public:
  template <typename Response>
  using Answer = std::function<void(absl::StatusOr<Response>)>;
  // Returns where the workers will find the checkpoint at a path, if it is of the served model. A
  // copy of it may outlive the service.
  using LocateWeights = std::function<absl::StatusOr<ModelLocation>(const std::string& path)>;

  // `engine` and `inference` must outlive the service, and the engine must have stopped before the
  // service is destroyed.
  AdminService(Engine& engine, InferenceService& inference, LocateWeights locate_weights)
      : engine_(engine), inference_(inference), locate_weights_(std::move(locate_weights)) {}

  // Fails the calls that are reading files or waiting for a hub, and any later ones that would.
  void Stop() { stop_.request_stop(); }

  // These are the methods of the service Admin in shardwell.proto.
  void Resize(const v1::ResizeRequest& request, AdminCall call, Answer<v1::ServerStatus> answer);
  void LoadLoraAdapter(const v1::LoadLoraAdapterRequest& request, AdminCall call,
                       Answer<v1::LoraAdapter> answer);
  void UnloadLoraAdapter(const v1::UnloadLoraAdapterRequest& request, AdminCall call,
                         Answer<v1::LoraAdapter> answer);
  void UpdateWeights(const v1::UpdateWeightsRequest& request, AdminCall call,
                     Answer<v1::UpdateWeightsResponse> answer);
  void ResetPrefixCache(const v1::ResetPrefixCacheRequest& request, AdminCall call,
                        Answer<v1::ServerStatus> answer);
  void Sleep(const v1::SleepRequest& request, AdminCall call, Answer<v1::ServerStatus> answer);
  void WakeUp(const v1::WakeUpRequest& request, AdminCall call, Answer<v1::ServerStatus> answer);

 private:
  // Returns an answer that logs the outcome of `call`, and passes it on to `answer`.
  template <typename Response>
  Answer<Response> Logged(AdminCall call, Answer<Response> answer) const;
  // Returns the server's status if `outcome` is OK.
  absl::StatusOr<v1::ServerStatus> StatusAfter(const absl::Status& outcome) const;
  // Returns a callback for the engine, which gives StatusAfter its outcome to `answer`.
  absl::AnyInvocable<void(absl::Status)> AnswerWithStatus(Answer<v1::ServerStatus> answer);

  absl::Status BeginResize(const v1::ResizeRequest& request, AdminCall& call);
  // Returns the version of an update that names none. Call it once for every update, after setting
  // is_updating_.
  std::string NextVersion();
  // Checks the new checkpoint's config, and hands the update to the engine. If it returns an error,
  // `answer` is never called.
  absl::Status BeginUpdate(const v1::UpdateWeightsRequest& request,
                           Answer<v1::UpdateWeightsResponse> answer);

  Engine& engine_;
  InferenceService& inference_;
  const LocateWeights locate_weights_;
  std::stop_source stop_;
  // Whether the engine has an update, and a count of those that have succeeded, which skips ahead
  // to any number that has served as a version. Together they keep a default version from being one
  // that other weights have had.
  std::atomic<bool> is_updating_ = false;
  std::atomic<uint64_t> updates_ = 0;
  // This thread answers the calls that the engine ends, which it does under its lock.
  TaskQueue answer_thread_;
  // These threads read files, and may wait for a hub.
  TaskQueue reading_threads_{4};
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_

// Opens the checkpoint and the device, and loads a Rank from them.
#ifndef SHARDWELL_WORKER_RANK_LOADER_H_
#define SHARDWELL_WORKER_RANK_LOADER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "worker/rank.h"
#include "worker/staged_weights.h"

namespace shardwell {

// Holds what a worker keeps from one epoch to the next, and from one coordinator to the next: the
// open checkpoint, the device, and the rank that it last loaded. One thread must make all calls.
class RankLoader {
 public:
  // `network` and `send` are passed on to Rank::Load.
  RankLoader(DeviceOptions device, BlockNetwork& network, Rank::Send send);
  ~RankLoader() { StopFingerprinting(); }

  // Checks the assignment, opens the device, and opens the checkpoint, which may mean a download. A
  // loaded rank is kept if neither the assignment nor the files have changed.
  absl::StatusOr<rank::Prepared> Prepare(const rank::Assign& assign);
  // Hashes the weights on a background thread, and calls `done` there. Call it after Prepare or
  // UseWeights. The next call of either cancels it, after which `done` is not called. After
  // UseWeights, unless a rank needs the hash, it begins only with the next CheckWeights.
  void StartFingerprinting(std::function<void(absl::StatusOr<std::string>)> done);

  // Begins to check new weights in the background, and answers through `send`.
  absl::Status CheckWeights(const rank::CheckWeights& request, Rank::Send send);
  // Destroys the rank and every host tier, and goes over to the weights of a check that has passed.
  absl::Status UseWeights(uint64_t check);

  // Loads the rank that `seat` names. It returns at once if that rank of that size is already
  // loaded, and its self-check covered the GPU features that the seat allows. After
  // RESOURCE_EXHAUSTED no rank is loaded, and another may still fit.
  absl::Status Load(const rank::Seat& seat);
  // Returns the loaded rank, or null if there is none.
  Rank* rank() const { return rank_.get(); }
  // Destroys the rank and the backend, after giving the queued saves some seconds to finish.
  void Unload();

 private:
  void StopFingerprinting();
  // Opens backend_, unless it is open.
  absl::Status OpenBackend();

  const DeviceOptions device_;
  BlockNetwork& network_;
  const Rank::Send send_;
  rank::Assign assign_;
  std::shared_ptr<const ModelSource> source_;
  StagedWeights staged_;
  std::unique_ptr<Backend> backend_;  // Null once rank_ has taken it.
  std::unique_ptr<Rank> rank_;
  std::atomic<bool> fingerprint_cancelled_ = false;
  // Whether hashing must wait for the next CheckWeights, and the task that then does it.
  bool defers_fingerprint_ = false;
  std::function<void()> deferred_fingerprint_;
  std::optional<TaskQueue> fingerprint_thread_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_RANK_LOADER_H_

// The checkpoint that a worker has been asked to check, and may then be told to use.
#ifndef SHARDWELL_WORKER_STAGED_WEIGHTS_H_
#define SHARDWELL_WORKER_STAGED_WEIGHTS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "proto/rank.pb.h"
#include "worker/model_source.h"

namespace shardwell {

// Opens, checks and hashes the checkpoint on a thread of its own, so that steps go on meanwhile.
// One thread must make all calls, and none of them waits for that work.
class StagedWeights {
 public:
  // A checkpoint that has passed, and the assignment that names it.
  struct Passed {
    rank::Assign assign;
    std::shared_ptr<const ModelSource> source;
  };

  ~StagedWeights() { Drop(); }

  // Begins a check in place of the last one. `assign` and `present` are what the worker serves.
  // `send` gets a WeightsChecked, and then a Fingerprint unless that has an error.
  void Check(const rank::CheckWeights& request, rank::Assign assign, const ModelSource& present,
             std::function<void(rank::WorkerMessage)> send);
  // Gives up the checkpoint of check number `check`. It is an error if that has not passed.
  absl::StatusOr<Passed> Take(uint64_t check);
  // Stops any check, and closes its checkpoint.
  void Drop();

 private:
  struct Trial {
    rank::CheckWeights request;
    // The checking thread writes this, and then sets `passed`.
    Passed weights;
    std::atomic<bool> passed = false;
    std::atomic<bool> cancelled = false;
  };

  static absl::Status OpenAndCheck(Trial& trial, ModelConfig config);

  std::shared_ptr<Trial> trial_;
  TaskQueue thread_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STAGED_WEIGHTS_H_

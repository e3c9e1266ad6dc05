#ifndef SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_

#include <functional>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/gpu_features.h"
#include "kernels/backend.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Which fast paths a GPU rank may take. It tells the coordinator when each one's check starts and
// how it ends, so that a hang or a crash is put down to the right feature too.
class FeatureTrials {
 public:
  using Send = std::function<void(rank::WorkerMessage)>;
  using Check = absl::FunctionRef<absl::Status()>;

  // `gpu` must outlive the trials. `allowed` is what the rank's group has not switched off.
  FeatureTrials(Backend& gpu, GpuFeatures allowed, Send send);

  // Those that are allowed, and have not failed on this rank.
  GpuFeatures usable() const;
  // Has the GPU take those of `features` that are usable, and no others.
  void Use(GpuFeatures features);

  // Unless the feature is off, runs `check` with it and with `others`. A failure switches it off,
  // and is no error unless memory ran out, or the GPU is now broken, which is ABORTED.
  absl::Status TryAlone(GpuFeature feature, GpuFeatures others, Check check);
  // The same for a check that the other ranks take part in, with every usable feature. A failure is
  // an error, since those ranks still use the feature. The coordinator then seats them all again.
  absl::Status TryInGroup(GpuFeature feature, Check check);

  // For a fault that was found in another way.
  void Fail(GpuFeature feature, const absl::Status& why);

  // Whether a group that allows these would need none that has been skipped here.
  bool Covers(GpuFeatures allowed) const { return allowed.Without(tried_).empty(); }
  // For a new seat. Reports again each fault that its group does not know of.
  void Allow(GpuFeatures allowed);

 private:
  absl::Status Run(GpuFeature feature, Check check) const;
  void Report(GpuFeature feature, rank::FeatureCheck::State state,
              std::string_view reason = "") const;

  Backend& gpu_;
  const Send send_;
  const GpuFeatures tried_;
  GpuFeatures allowed_;
  std::map<GpuFeature, std::string> faults_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_

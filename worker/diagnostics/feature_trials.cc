#include "worker/diagnostics/feature_trials.h"

#include <utility>

#include "base/status.h"
#include "kernels/accelerator.h"

namespace shardwell {

FeatureTrials::FeatureTrials(Backend& gpu, GpuFeatures allowed, Send send)
    : gpu_(gpu), send_(std::move(send)), tried_(allowed), allowed_(allowed) {
  Use({});
}

GpuFeatures FeatureTrials::usable() const {
  GpuFeatures features = allowed_.Within(gpu_.accelerator().AvailableFeatures());
  for (const auto& [feature, reason] : faults_) features = features.Without({feature});
  return features;
}

void FeatureTrials::Use(GpuFeatures features) {
  gpu_.accelerator().UseFeatures(features.Within(usable()));
}

absl::Status FeatureTrials::Run(GpuFeature feature, Check check) const {
  Report(feature, rank::FeatureCheck::STARTED);
  absl::Status status = check();
  if (status.ok() || absl::IsAborted(status) || absl::IsResourceExhausted(status)) {
    Report(feature, rank::FeatureCheck::ENDED);
  } else {
    Report(feature,
           absl::IsUnavailable(status) ? rank::FeatureCheck::SUSPECT : rank::FeatureCheck::FAILED,
           status.message());
  }
  return status;
}

absl::Status FeatureTrials::TryAlone(GpuFeature feature, GpuFeatures others, Check check) {
  if (!usable().Has(feature)) return absl::OkStatus();
  Use(others.With({feature}));
  absl::Status status = Run(feature, check);
  if (status.ok() || absl::IsResourceExhausted(status)) return status;
  faults_[feature] = status.message();
  Use(others);
  if (gpu_.Await().ok()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("checking ", NameOf(feature), " has broken its device"));
}

absl::Status FeatureTrials::TryInGroup(GpuFeature feature, Check check) {
  Use(GpuFeatures::All());
  return usable().Has(feature) ? Run(feature, check) : absl::OkStatus();
}

void FeatureTrials::Fail(GpuFeature feature, const absl::Status& why) {
  faults_[feature] = why.message();
  Report(feature, rank::FeatureCheck::FAILED, why.message());
  Use(GpuFeatures::All());
}

void FeatureTrials::Allow(GpuFeatures allowed) {
  allowed_ = allowed;
  for (const auto& [feature, reason] : faults_) {
    if (allowed.Has(feature)) Report(feature, rank::FeatureCheck::FAILED, reason);
  }
  Use(GpuFeatures::All());
}

void FeatureTrials::Report(GpuFeature feature, rank::FeatureCheck::State state,
                           std::string_view reason) const {
  rank::WorkerMessage message;
  rank::FeatureCheck& check = *message.mutable_feature_check();
  check.set_feature(NameOf(feature));
  check.set_state(state);
  check.set_reason(reason);
  send_(std::move(message));
}

}  // namespace shardwell

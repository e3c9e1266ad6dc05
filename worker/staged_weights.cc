#include "worker/staged_weights.h"

#include <utility>

#include "base/status.h"
#include "worker/check_weights.h"

namespace shardwell {

void StagedWeights::Check(const rank::CheckWeights& request, rank::Assign assign,
                          const ModelSource& present,
                          std::function<void(rank::WorkerMessage)> send) {
  Drop();
  assign.set_model(request.model());
  assign.set_revision(request.revision());
  assign.clear_dummy_weights();
  trial_ = std::make_shared<Trial>();
  trial_->request = request;
  trial_->weights.assign = std::move(assign);
  rank::WorkerMessage answer;
  answer.mutable_weights_checked()->set_check(request.check());
  answer.mutable_weights_checked()->set_old_files_changed(!present.CheckUnchanged().ok());
  thread_.Post([trial = trial_, config = present.config, answer = std::move(answer),
                send = std::move(send)]() mutable {
    if (trial->cancelled) return;
    rank::WeightsChecked& checked = *answer.mutable_weights_checked();
    if (const absl::Status status = OpenAndCheck(*trial, std::move(config)); !status.ok()) {
      checked.set_error(status.message());
      if (!trial->cancelled) send(answer);
      return;
    }
    const ModelSource& source = *trial->weights.source;
    checked.set_files(source.stamp);
    trial->passed = true;
    send(answer);

    // The coordinator waits for this only if some worker has opened other files.
    const absl::StatusOr<std::string> fingerprint = source.Fingerprint(trial->cancelled);
    if (trial->cancelled) return;
    if (fingerprint.ok()) {
      answer.mutable_fingerprint()->set_check(trial->request.check());
      answer.mutable_fingerprint()->set_weights(*fingerprint);
    } else {
      checked.set_error(fingerprint.status().message());
    }
    send(std::move(answer));
  });
}

absl::Status StagedWeights::OpenAndCheck(Trial& trial, ModelConfig config) {
  const rank::Assign& assign = trial.weights.assign;
  ASSIGN_OR_RETURN(ModelSource source, ModelSource::Open(assign, std::move(config)));
  RETURN_IF_ERROR(CheckTensors(assign, source));
  if (const rank::CheckWeights& request = trial.request; request.parts() > 0) {
    RETURN_IF_ERROR(CheckValues(*source.weights, request.part(), request.parts(), trial.cancelled));
  }
  RETURN_IF_ERROR(source.CheckUnchanged());
  trial.weights.source = std::make_shared<const ModelSource>(std::move(source));
  return absl::OkStatus();
}

absl::StatusOr<StagedWeights::Passed> StagedWeights::Take(uint64_t check) {
  if (trial_ == nullptr || trial_->request.check() != check || !trial_->passed) {
    return Invalid("the coordinator named weights that this worker has not checked");
  }
  Passed weights = trial_->weights;
  Drop();
  return weights;
}

void StagedWeights::Drop() {
  if (trial_ != nullptr) trial_->cancelled = true;
  trial_.reset();
}

}  // namespace shardwell

#include "worker/rank_loader.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "worker/pool_size.h"

namespace shardwell {
namespace {

// A rank that is unloaded gets this long to write its queued saves. Streams resume from them, and
// wait meanwhile if the rank is reloading for their group.
constexpr absl::Duration kMaxTimeToSave = absl::Seconds(10);

}  // namespace

RankLoader::RankLoader(DeviceOptions device, BlockNetwork& network, Rank::Send send)
    : device_(std::move(device)), network_(network), send_(std::move(send)) {}

absl::StatusOr<rank::Prepared> RankLoader::Prepare(const rank::Assign& assign) {
  StopFingerprinting();
  staged_.Drop();
  ModelConfig config;
  if (source_ && assign.SerializeAsString() == assign_.SerializeAsString()) {
    config = source_->config;
  } else {
    // These checks come before any download, so that a wrong flag or device is reported at once.
    Unload();
    source_.reset();
    ASSIGN_OR_RETURN(config, ModelConfigOf(assign));
    RETURN_IF_ERROR(CheckAssign(assign, config));
    ASSIGN_OR_RETURN(backend_, Rank::OpenBackend(assign, config, device_));
    assign_ = assign;
  }
  ASSIGN_OR_RETURN(ModelSource found, ModelSource::Open(assign, std::move(config)));
  if (!source_ || found.stamp != source_->stamp) {
    if (rank_ != nullptr) Unload();
    // The blocks of another model, or of other weights, are of no use to anyone.
    network_.DropRetired();
    source_ = std::make_shared<const ModelSource>(std::move(found));
  }
  if (rank_ == nullptr) RETURN_IF_ERROR(OpenBackend());
  Backend& backend = rank_ != nullptr ? rank_->backend() : *backend_;
  rank::Prepared prepared;
  prepared.set_device(backend.Numerics());
  prepared.set_accelerated(backend.traits().has_device_memory);
  prepared.set_files(source_->stamp);
  RETURN_IF_ERROR(DescribeMemory(assign_, backend, prepared));
  if (rank_ != nullptr) {
    prepared.set_held_rank(rank_->index());
    prepared.set_held_size(rank_->size());
  }
  return prepared;
}

void RankLoader::StartFingerprinting(std::function<void(absl::StatusOr<std::string>)> done) {
  auto hash = [this, done = std::move(done)] {
    absl::StatusOr<std::string> fingerprint = source_->Fingerprint(fingerprint_cancelled_);
    if (!fingerprint_cancelled_) done(std::move(fingerprint));
  };
  if (defers_fingerprint_) {
    deferred_fingerprint_ = std::move(hash);
  } else {
    fingerprint_thread_.emplace().Post(std::move(hash));
  }
}

void RankLoader::StopFingerprinting() {
  fingerprint_cancelled_ = true;
  fingerprint_thread_.reset();
  defers_fingerprint_ = false;
  deferred_fingerprint_ = nullptr;
  fingerprint_cancelled_ = false;
}

absl::Status RankLoader::CheckWeights(const rank::CheckWeights& request, Rank::Send send) {
  staged_.Drop();
  if (deferred_fingerprint_ != nullptr) {
    fingerprint_thread_.emplace(/*threads=*/1, TaskQueue::Priority::kBackground);
    fingerprint_thread_->Post(std::exchange(deferred_fingerprint_, nullptr));
  }
  if (request.model().empty()) return absl::OkStatus();
  if (!source_) return Invalid("the coordinator named new weights before it had named a model");
  RETURN_IF_ERROR(CheckParts(request));
  staged_.Check(request, assign_, *source_, std::move(send));
  return absl::OkStatus();
}

// Nobody will hit a block of the old weights, so their queued saves are not waited for.
absl::Status RankLoader::UseWeights(uint64_t check) {
  ASSIGN_OR_RETURN(StagedWeights::Passed weights, staged_.Take(check));
  StopFingerprinting();
  rank_.reset();
  network_.DropRetired();
  assign_ = std::move(weights.assign);
  source_ = std::move(weights.source);
  // Only a rank with a store waits for the hash, and so gains by overlapping it with the load.
  defers_fingerprint_ = assign_.cache().store().empty();
  return absl::OkStatus();
}

absl::Status RankLoader::Load(const rank::Seat& seat) {
  if (!source_) return Invalid("the coordinator gave this worker a rank before it had a model");
  RETURN_IF_ERROR(CheckSeat(seat, assign_, source_->config));
  ASSIGN_OR_RETURN(const GpuFeatures disabled, GpuFeatures::Parse(seat.disabled_gpu_features()));
  const GpuFeatures features = GpuFeatures::All().Without(disabled);
  if (rank_ != nullptr && rank_->index() == seat.rank() && rank_->size() == seat.size() &&
      rank_->CanUse(features)) {
    return rank_->Use(features);
  }
  if (rank_ != nullptr) Unload();
  // The coordinator accepted these weights by the stamp and fingerprint that they had when opened.
  RETURN_IF_ERROR(source_->CheckUnchanged());
  RETURN_IF_ERROR(OpenBackend());
  ASSIGN_OR_RETURN(std::unique_ptr<Rank> loaded, Rank::Load(assign_, seat, *source_, features,
                                                            std::move(backend_), network_, send_));
  RETURN_IF_ERROR(source_->CheckUnchanged());
  rank_ = std::move(loaded);
  return absl::OkStatus();
}

absl::Status RankLoader::OpenBackend() {
  if (backend_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(backend_, Rank::OpenBackend(assign_, source_->config, device_));
  return absl::OkStatus();
}

// A backend is tuned to its rank's matrices, so it is not used for another rank.
void RankLoader::Unload() {
  if (rank_ != nullptr) rank_->FlushSaves(absl::Now() + kMaxTimeToSave);
  rank_.reset();
  backend_.reset();
}

}  // namespace shardwell

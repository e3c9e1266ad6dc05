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
  if (const std::string stamp = found.Stamp(); !source_ || stamp != stamp_) {
    if (rank_ != nullptr) Unload();
    // The blocks of another model, or of other weights, are of no use to anyone.
    network_.DropRetired();
    source_ = std::move(found);
    stamp_ = stamp;
  }
  if (rank_ == nullptr) RETURN_IF_ERROR(OpenBackend());
  Backend& backend = rank_ != nullptr ? rank_->backend() : *backend_;
  rank::Prepared prepared;
  prepared.set_device(backend.Numerics());
  prepared.set_accelerated(backend.traits().has_device_memory);
  prepared.set_files(stamp_);
  RETURN_IF_ERROR(DescribeMemory(assign_, backend, prepared));
  if (rank_ != nullptr) {
    prepared.set_held_rank(rank_->index());
    prepared.set_held_size(rank_->size());
  }
  return prepared;
}

void RankLoader::StartFingerprinting(std::function<void(absl::StatusOr<std::string>)> done) {
  fingerprint_thread_ = std::jthread([this, done = std::move(done)] {
    absl::StatusOr<std::string> fingerprint = source_->Fingerprint(fingerprint_cancelled_);
    if (!fingerprint_cancelled_) done(std::move(fingerprint));
  });
}

void RankLoader::StopFingerprinting() {
  fingerprint_cancelled_ = true;
  fingerprint_thread_ = {};
  fingerprint_cancelled_ = false;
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
  RETURN_IF_ERROR(OpenBackend());
  ASSIGN_OR_RETURN(std::unique_ptr<Rank> loaded, Rank::Load(assign_, seat, *source_, features,
                                                            std::move(backend_), network_, send_));
  // The coordinator accepted these weights by the stamp and fingerprint that they had in Prepare.
  if (source_->Stamp() != stamp_) {
    return absl::FailedPreconditionError(
        "the checkpoint's files have changed since they were opened");
  }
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

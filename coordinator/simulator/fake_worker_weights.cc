// How a FakeWorker opens checkpoints, checks new ones, and takes adapters.
#include "absl/strings/str_cat.h"
#include "coordinator/simulator/fake_worker.h"

namespace shardwell {

FakeWorker::OpenFiles FakeWorker::Open(const std::string& model) const {
  const FakeCheckpoint& checkpoint = world_.checkpoints[model];
  return {model, checkpoint.differs_on == host_.name ? -checkpoint.weights : checkpoint.weights};
}

std::string FakeWorker::StampOf(const OpenFiles& files) const {
  return absl::StrCat(files.model, "/", files.weights, host_.name, host_.weights);
}

void FakeWorker::SendFingerprint(const OpenFiles& files, uint64_t check) {
  rank::Fingerprint& fingerprint = *outbox.emplace_back().mutable_fingerprint();
  fingerprint.set_weights(absl::StrCat(host_.weights, "-", files.weights));
  fingerprint.set_check(check);
}

// Frees the slice and the host tiers, and hashes the files. New weights wait for that as long as
// the protocol allows.
void FakeWorker::UseFiles(const OpenFiles& files, uint64_t check) {
  if (files != files_) {
    rank_.reset();
    host_tiers_.CloseAll();
  }
  files_ = files;
  files_check_ = check;
  fingerprint_due_at_.reset();
  defers_hash_ = check != 0;
  if (!defers_hash_) StartHashing();
}

void FakeWorker::StartHashing() {
  defers_hash_ = false;
  fingerprint_due_at_ = world_.clock.now + absl::Milliseconds(world_.Below(world_.max_hash_ms));
}

void FakeWorker::CheckWeights(const rank::CheckWeights& request) {
  if (defers_hash_) StartHashing();
  if (request.model().empty()) return;
  staged_ = Open(request.model());
  rank::WeightsChecked& checked = *outbox.emplace_back().mutable_weights_checked();
  checked.set_check(request.check());
  checked.set_old_files_changed(Open(files_.model) != files_);
  const FakeCheckpoint& checkpoint = world_.checkpoints[request.model()];
  // Only the worker that reads the last part of the values sees what is wrong with them.
  if (checkpoint.fails_check && request.parts() > 0 && request.part() == request.parts() - 1) {
    return checked.set_error("a tensor holds NaN");
  }
  checked.set_files(StampOf(staged_));
  if (world_.hashes_in_check) SendFingerprint(staged_, request.check());
}

// Returns why the last rank of a group, or any rank, cannot load, or an empty string if it can.
std::string FakeWorker::LoadError(const rank::Seat& seat) const {
  if (Open(files_.model) != files_) return "the checkpoint's files have changed";
  const FakeCheckpoint& checkpoint = world_.checkpoints[files_.model];
  const bool is_bad = checkpoint.fails_load || checkpoint.fails_check;
  return is_bad && seat.rank() == seat.size() - 1 ? "the checkpoint cannot be read" : "";
}

void FakeWorker::ExpectAdapter(const rank::LoadAdapter& order) {
  FakeAdapterSlot& slot = adapters_[order.slot()];
  if (slot.order.digest() != order.digest()) slot.bytes.clear();
  if (slot.bytes.size() < order.bytes()) slot.bytes.clear();
  slot.order = order;
  AdvanceAdapter(slot);
}

void FakeWorker::AdvanceAdapter(const FakeAdapterSlot& slot) {
  if (slot.bytes.size() < slot.order.bytes()) {
    rank::AdapterRequest& request = *outbox.emplace_back().mutable_adapter_request();
    request.set_epoch(slot.order.epoch());
    request.set_slot(slot.order.slot());
    request.set_offset(slot.bytes.size());
    ++adapter_requests_;
    return;
  }
  rank::AdapterLoaded& loaded = *outbox.emplace_back().mutable_adapter_loaded();
  loaded.set_epoch(slot.order.epoch());
  loaded.set_slot(slot.order.slot());
  if (slot.bytes == kBadAdapter && rank_ == size_ - 1) loaded.set_error("it has other shapes");
  if (model_) model_->LoadAdapter(slot.order.slot(), slot.bytes);
}

}  // namespace shardwell

// What a worker keeps from one epoch, and one coordinator, to the next: the open checkpoint, the
// device, and the slice that it last loaded. One thread calls it.
#ifndef SHARDWELL_WORKER_STANDBY_H_
#define SHARDWELL_WORKER_STANDBY_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "worker/rank.h"

namespace shardwell {

class Standby {
 public:
  // `send` is for Rank::Load.
  Standby(DeviceOptions device, Rank::Send send);
  ~Standby() { StopHashing(); }

  // Keeps the slice if the assignment and the files are as they were.
  absl::StatusOr<rank::Prepared> Prepare(const rank::Assign& assign);
  // Follows Prepare, and works in the background. `done` is not called after the next Prepare.
  void Fingerprint(std::function<void(absl::StatusOr<std::string>)> done);

  // At once, if it has that slice, and has checked the GPU features that the seat allows.
  absl::Status Load(const rank::Seat& seat);
  Rank* rank() const { return rank_.get(); }  // Null if it has none.
  int size() const { return assign_.size(); }

 private:
  void StopHashing();
  void Unload();
  absl::Status OpenBackend();

  const DeviceOptions device_;
  const Rank::Send send_;
  rank::Assign assign_;
  std::optional<ModelSource> source_;
  std::string stamp_;
  std::unique_ptr<Backend> backend_;  // Until a rank takes it.
  std::unique_ptr<Rank> rank_;
  std::atomic<bool> cancelled_ = false;
  std::jthread hasher_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STANDBY_H_

// A connected worker, as the coordinator knows it.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "proto/rank.pb.h"

namespace shardwell {

class Group;

// An id is never reused. A worker that attaches again gets a new one, so nothing that it sent on
// its old stream has any effect.
enum class WorkerId : uint64_t {};

// The largest message that a worker may send. It holds the result of a step of a million tokens,
// each with 20 logprobs.
inline constexpr int kMaxWorkerMessageBytes = 256 << 20;

// Messages to workers are shared, so that a plan is built once for all ranks.
using SharedMessage = std::shared_ptr<const rank::CoordinatorMessage>;

// The coordinator's end of a worker's stream. Neither function blocks, or calls into the cluster.
struct Link {
  // The worker's IP address, as the coordinator sees it.
  std::string address;
  std::function<void(SharedMessage)> send;
  std::function<void()> close;
};

// The feature that a GPU rank is testing in its self-check, and when it began.
struct RunningCheck {
  GpuFeature feature;
  absl::Time since;
};

// Names a slice of the model: that of one rank, in a group of some size. A size of 0 names none.
struct RankSlice {
  bool operator==(const RankSlice&) const = default;

  int rank = 0;
  int size = 0;
};

// A load that has failed for lack of memory. No such rank is given to the worker `until` some time.
struct MemoryShortage {
  absl::Status why;
  int size = 0;
  absl::Time until;
};

// The Roster owns the members. A member is a *spare* while it has the cluster's weights and no
// seat.
struct Member {
  WorkerId id{};
  Link link;
  rank::Register registration;
  // When its last message arrived.
  absl::Time last_heard;

  // This is set once the worker has its device open and the checkpoint on its host.
  std::optional<rank::Prepared> prepared;
  // The fingerprint of its weights. It is empty until the worker has hashed them.
  std::string fingerprint;
  // The number of the check in which it opened them, or 0 if they are those of its Welcome.
  uint64_t weights_check = 0;
  // Whether its weights are known to be the cluster's.
  bool verified = false;
  // The slice that it has in memory, or was last told to load.
  RankSlice held;
  // The size of the last slice that it is known to have had room for, or 0.
  int last_loaded_size = 0;
  std::optional<MemoryShortage> shortage;
  // Whether its first use of NCCL confined it to its host, which lasts as long as its process.
  std::optional<bool> nccl_on_one_host;
  // When it last became a spare.
  absl::Time idle_since;

  // The group in which it has a seat, or null. That group sets the fields of this paragraph.
  Group* group = nullptr;
  // The group for whose next size it loads a slice while it is still a spare, or null.
  Group* preloads_for = nullptr;
  // The slice of its seat, or that it preloads.
  int rank = 0;
  int size = 0;
  // The Seat or the Unload that it is yet to be sent. Seats may change several times in one event,
  // and the worker must not begin to load a slice that it will not keep.
  std::optional<rank::CoordinatorMessage> queued;
  // The number of the last Seat message that it was sent. Only a Loaded with this number counts.
  uint64_t ticket = 0;
  absl::Time seated_at;
  // Whether its group has been ready since it got its seat.
  bool has_served = false;
  // This is set once the worker has loaded the slice for its seat.
  std::optional<rank::Loaded> loaded;
  // While the worker has yet to answer an Abort with Left, this is when it counts as stuck.
  std::optional<absl::Time> abort_deadline;
  std::optional<RunningCheck> check;
  // This rises by one for each epoch of its that failed with no rank lost, and by one more if it
  // reported the failure as its own. A step that generates a token resets it.
  int suspicion = 0;

  // This is set once the worker has asked to stop. It may be kept serving until then.
  std::optional<absl::Time> serves_until;
  // This is set once the worker has been sent a Dismiss.
  std::optional<absl::Time> dismissed_at;
  // Its latest report on its host tier and the store.
  v1::StoreStatus store;

  const std::string& host() const { return registration.host(); }
  // Returns a name for logs, like "worker-3 (pid 41 on node-a)".
  std::string Name() const;
  // Returns the device and the build of a prepared worker.
  std::string Platform() const { return prepared->device() + " " + registration.build(); }
  // Returns those and its placement group. A group's ranks are all of one kind.
  std::string Kind() const { return Platform() + " " + registration.placement_group(); }
  bool IsSpare() const { return verified && group == nullptr && !serves_until && !dismissed_at; }
  void NoteUseOfNccl(bool one_host) { nccl_on_one_host = nccl_on_one_host.value_or(one_host); }
  bool confined_to_host() const { return nccl_on_one_host.value_or(false); }
  bool loading() const { return (group != nullptr || preloads_for != nullptr) && !loaded; }
  // Returns whether a load that failed shows that a rank of a group of `ranks` would not fit.
  bool LacksMemoryFor(int ranks, absl::Time now) const;

  void Send(rank::CoordinatorMessage message) const;
  // Queues a Seat. The member counts as not loaded until it answers with the new ticket.
  void QueueSeat(RankSlice slice, GpuFeatures disabled, absl::Time now);
  // Has a spare free its slice.
  void QueueUnload();
  // Sends the queued message, if there is one. `host_ranks` is as in a Seat.
  void SendQueued(int host_ranks);
  // Returns the worker's entry in the server's status, with `state` as its state.
  v1::WorkerStatus Describe(const char* state) const;
};

using Members = std::vector<Member*>;

// Makes text from a peer fit for one line of a log: short, valid UTF-8, with no control character.
std::string Printable(std::string_view text);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_

// All of the coordinator's decisions: which workers there are, which groups they form, and where
// each request runs.
//
//   starting --(a group is ready)--> open --(Drain)--> draining --(Stop)--> stopping
//            --(no request is left)--> closing
//
// A worker goes in one of two ways. It is *dismissed* with a message that tells it what to do next,
// or it is *fenced off*: its stream is closed, and whatever it still sends is ignored.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/cluster/autoscaler.h"
#include "coordinator/cluster/block_directory.h"
#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/elasticity.h"
#include "coordinator/cluster/group.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/memory_forecast.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/reloader.h"
#include "coordinator/cluster/resizer.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

// A state machine with no clock or transport of its own, so that the simulator runs it unchanged.
// It is not thread-safe; the Engine puts it under a lock.
class Cluster {
 public:
  // A request that would take the open sequences beyond this is refused with RESOURCE_EXHAUSTED.
  static constexpr size_t kMaxOpenSequences = 8192;

  // The cluster's calls to its owner. None of them may call into the cluster.
  struct Events {
    // Whether the cluster takes requests has changed to the given value.
    std::function<void(bool)> ready;
    // The cluster takes requests for the first time.
    std::function<void(const v1::ServerStatus&)> opened;
    // Something has happened that deserves a line in the log, and is no fault.
    std::function<void(const std::string&)> news;
    // A worker or a group has failed. `lasting` is set if restarting the worker would not help.
    std::function<void(const absl::Status&, bool lasting)> fault;
  };

  // `clock` must outlive the cluster.
  Cluster(ClusterOptions options, const Clock& clock, Events events);

  // Takes the choices of one prompt. `listener` gets their outputs, or an error, which may come
  // before this returns. `phases` may be null.
  void Submit(std::vector<SequenceSpec> sequences, Listener listener, PhaseListener phases = {});
  // Ends one sequence with no further output. An unknown id is ignored.
  void Cancel(SequenceId id);

  // These report that a worker's stream has begun, has carried a message, and has ended. Deliver
  // and Detach ignore a worker that has been fenced off.
  WorkerId Attach(Link link, rank::Register registration);
  void Deliver(WorkerId id, rank::WorkerMessage message);
  void Detach(WorkerId id);
  // Reports a failure that only a worker's supervisor can see, for the status.
  void NoteWorkerFailure(std::string_view description) {
    roster_.NoteSetback(description, clock_.now, /*refused=*/false);
  }

  // Begins to change the sizes, one group at a time. A size that is absent stays as it is. After an
  // error nothing has changed: it is INVALID_ARGUMENT for a size that this server can never have,
  // UNAVAILABLE while it starts or drains, and otherwise FAILED_PRECONDITION. Asking for the sizes
  // that the cluster has, or is on its way to, is no error.
  absl::Status Resize(std::optional<int> tensor_parallel_size,
                      std::optional<int> data_parallel_size);

  // These three begin an operation of the Reloader (reloader.h), and call `done` when it has ended,
  // which may be before they return. Each is refused with UNAVAILABLE while the server starts or
  // drains, and with FAILED_PRECONDITION during a resize or another of them.
  //
  // Sequences that were submitted before UpdateWeights get the old weights, and later ones get the
  // new ones unless it fails. Weights that fail their check give INVALID_ARGUMENT.
  void UpdateWeights(NewWeights weights, Done done);
  // Asking for the state that the cluster is in is no error. If WakeUp fails, it stays asleep.
  void Sleep(Done done);
  void WakeUp(Done done);
  // Keeps the sequences that are submitted from now on from hitting any block, in any tier, that an
  // earlier one has computed or will compute.
  absl::Status ResetPrefixCache();

  // Sends heartbeats and enforces deadlines. Call it about ten times a second.
  void Tick();

  // Fails readiness, and begins the shutdown timeout. Submit still works, for the requests that the
  // server had admitted before. If the cluster has never been ready, this stops it.
  void Drain();
  // Drains if that has not begun, refuses new requests, lets the open ones finish within the
  // shutdown timeout, and then dismisses the workers, which first finish their saves.
  void Stop();
  // Returns whether Stop has been called and every worker has gone.
  bool stopped() const { return state_ == State::kClosing && roster_.empty(); }

  // These are the state from which DescribeCluster (describe.h) makes the server's status.
  bool ready() const { return ready_; }
  bool draining() const { return state_ >= State::kDraining; }
  size_t unplaced_requests() const { return dispatcher_.unplaced_requests(); }
  // The groups include those that a resize has removed.
  const Groups& groups() const { return groups_; }
  const Elasticity& elasticity() const { return elasticity_; }
  const Resizer& resizer() const { return resizer_; }
  const Reloader& reloader() const { return reloader_; }
  const Roster& roster() const { return roster_; }
  const ClusterOptions& options() const { return options_; }
  absl::Time now() const { return clock_.now; }

 private:
  enum class State : uint8_t { kStarting, kOpen, kDraining, kStopping, kClosing };

  static absl::Status ShuttingDown() {
    return absl::UnavailableError("the server is shutting down");
  }

  ClusterParts Parts();
  void AddGroup(int size);
  void WarnOfUselessPrefill(const Group& ready) const;
  absl::Status CheckAdmission(size_t sequences) const;
  bool AcceptsOrSoonWill() const;
  absl::Status CheckRecoveryTimeout() const;
  absl::StatusOr<bool> HandleMessage(Member& member, rank::WorkerMessage message);
  int HostRanksOf(const Member& member) const;
  void VerifyWeights();
  void Unseat(Member& member, const absl::Status& why, bool lasting);
  void Dismiss(Member& member, const absl::Status& why, rank::Dismiss::Then then);
  void Fence(Member& member, const absl::Status& why);
  void CheckDeadlines(Member& member);
  void Reconcile();
  bool CanOpen() const;
  void UpdateReadiness();

  // These are defined in cluster_stop.cc, as are Drain and Stop.
  void LetGo(Member& member);
  bool MustKeepServing(const Member& member) const;
  bool HoldsWantedBlocks(const Member& member) const;
  void AdvanceStop();

  // These are defined in cluster_weights.cc, as are the calls that they serve.
  absl::Status CheckOpen() const;
  absl::Status CheckMayReload() const;
  void AddResetSalt(std::vector<SequenceSpec>& sequences) const;

  // These are defined in cluster_sizes.cc, as is Resize.
  absl::Status OnOutOfMemory(Member& member, const rank::Failure& failure);
  void AdjustSizes();
  void UnloadUselessSlices();

  const ClusterOptions options_;
  const Clock& clock_;
  const Events events_;
  Roster roster_;
  BlockDirectory directory_;
  // Workers need this to fetch blocks from one another.
  const std::string blocks_secret_;
  Groups groups_;
  Dispatcher dispatcher_{groups_, options_, clock_, directory_};
  MemoryForecast forecast_{options_, clock_};
  Elasticity elasticity_{Parts()};
  Resizer resizer_{Parts()};
  Autoscaler autoscaler_{Parts(), [this] { AddGroup(/*size=*/0); }};
  Reloader reloader_{Parts(), [this](Member& member) { Fence(member, absl::OkStatus()); }};
  // This goes before every request's salt. It is empty until the prefix cache is first reset.
  std::string reset_salt_;

  State state_ = State::kStarting;
  bool ready_ = false;
  uint64_t last_worker_id_ = 0;
  // No worker gets a seat before this time.
  absl::Time first_seating_ = absl::InfinitePast();
  // When AcceptsOrSoonWill was last seen to be true.
  absl::Time last_accepting_;
  absl::Time next_heartbeat_ = absl::InfinitePast();
  // After Stop, the requests that are still open at this time fail.
  absl::Time drain_until_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_

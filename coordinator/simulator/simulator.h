// Runs the real Cluster with fake workers, a fake network and a fake clock. All that happens
// follows from the seed.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/describe.h"
#include "coordinator/simulator/fake_worker.h"

namespace shardwell {

// A worker's process, and its stream to the coordinator.
struct SimulatedProcess {
  SimulatedProcess(FakeWorld& world, FakeHost host, int pid)
      : worker(world, std::move(host), pid) {}

  FakeWorker worker;
  bool alive = true;
  bool frozen = false;
  // While this is set, nothing passes between the worker and the coordinator.
  bool partitioned = false;
  // While this is set, some of the worker's messages are repeated or changed at random.
  bool corrupts_messages = false;
  // The error with which the coordinator dismissed the worker, if it did.
  std::string dismissal;

  std::optional<WorkerId> id;
  // Whether the coordinator has closed the stream.
  bool closed = false;
  absl::Time next_heartbeat;
  // The messages that are on their way, each with its time of arrival.
  std::deque<std::pair<absl::Time, SharedMessage>> to_worker;
  std::deque<std::pair<absl::Time, rank::WorkerMessage>> to_coordinator;
};

// What the client of one sequence has seen.
struct SimulatedStream {
  SequenceSpec spec;
  std::vector<TokenId> tokens;  // The value of a pooled vector counts as a token.
  // The version that its outputs name. Unless an update was under way when it was submitted, that
  // must be the version that served then.
  std::optional<std::string> weight_version;
  int prompt_logprobs = 0;
  int cached_tokens = 0;
  int inexact_tokens = 0;
  std::vector<Phase> phases;  // Only a request's first choice has these.
  absl::Time last_token;
  // This is set once the stream has ended, and is OK if it finished.
  std::optional<absl::Status> end;
};

// A test starts workers, submits requests, injects faults, and lets simulated time pass.
class Simulator {
 public:
  struct Options {
    // The tensor-parallel size.
    int size = 2;
    int groups = 1;
    int min_size = 0;
    Timeouts timeouts{.heartbeat = absl::Seconds(1), .step = absl::Seconds(3)};
    bool remote_spares = false;
    bool single_host_groups = false;
    int pages = 200;
    int max_sequences = 16;
    int max_batched_tokens = 256;
    int max_drafts = 0;
    int window = 0;
    int states = 0;  // If this is not 0, the model has recurrent layers, and no window.
    bool use_store = true;
    bool null_model = false;
    int max_delay_ms = 20;  // A message takes up to this long to arrive.
    // One token mask in this many is slow, at random, and takes up to `max_mask_ms`. 0 means none.
    int slow_mask_period = 0;
    int max_mask_ms = 1000;
    // These three are as in FakeWorld.
    std::optional<FakeMemory> memory;
    bool any_size = false;
    int host_blocks = 0;
    // These three are as in ClusterOptions.
    PrefillOptions prefill;
    int max_groups = 0;
    int reserved_spares = 0;
    int adapter_slots = 0;
  };

  static constexpr absl::Duration kTimeSlice = absl::Milliseconds(10);

  Simulator(const Options& options, uint64_t seed);

  // Sets the size of the pools of the workers that load from here on.
  void SetPoolPages(int pages);
  // Starts a worker, which attaches when time next advances.
  SimulatedProcess& Start(FakeHost host = {});
  // Ends a worker's process at once, as SIGKILL does.
  void Kill(SimulatedProcess& process);
  // Has a worker ask to leave, as SIGTERM does.
  static void Terminate(SimulatedProcess& process);
  // Replaces the coordinator, which must have no open stream. The workers attach to the new one.
  void RestartCoordinator();

  SequenceTokens RandomPrompt(int length);
  // Submits a request, and returns the stream of each choice. It ignores `spec.id`. If
  // `sampling.constrained` is set, each choice gets a fake grammar.
  std::vector<SimulatedStream*> Submit(SequenceSpec spec, int choices = 1);
  void Cancel(SimulatedStream& stream);

  // Lets one time slice pass. Returns whether the coordinator got any message but a heartbeat.
  bool AdvanceTime();
  void RunFor(absl::Duration time);
  // Lets time pass until `done` returns true. Returns false if ten minutes pass first.
  bool RunUntil(absl::FunctionRef<bool()> done);

  bool streams_ended() const { return open_streams_ == 0; }
  // Returns the process that holds a rank, or null if the seat is vacant.
  SimulatedProcess* Holder(int group, int rank);
  v1::ServerStatus Status() const { return DescribeCluster(*cluster_); }
  Cluster& cluster() { return *cluster_; }
  FakeWorld& world() { return world_; }
  std::list<SimulatedProcess>& processes() { return processes_; }
  std::deque<SimulatedStream>& streams() { return streams_; }
  // Returns the messages of the faults that the cluster has reported.
  const std::vector<std::string>& faults() const { return faults_; }
  // Returns the number of masks that were too slow for a step to wait for.
  int slow_masks() const { return slow_masks_; }
  // Returns the real time that the coordinator has spent on workers' messages and on ticks.
  std::chrono::nanoseconds busy() const { return busy_; }

 private:
  void Connect(SimulatedProcess& process);
  void Disconnect(SimulatedProcess& process);
  void RunWorker(SimulatedProcess& process);
  bool Deliver(SimulatedProcess& process);
  void MakeMasks(MaskJob job);
  void Receive(const SequenceOutput& output);
  void End(SimulatedStream& stream, const absl::Status& status);
  void Timed(absl::FunctionRef<void()> call);
  absl::Time RandomArrivalTime();

  const Options options_;
  FakeWorld world_;
  std::list<SimulatedProcess> processes_;
  std::deque<SimulatedStream> streams_;  // A sequence's id is its index here.
  int open_streams_ = 0;
  std::vector<std::string> faults_;
  // The calls into the cluster that jobs for masks have yet to make, by their time.
  std::multimap<absl::Time, std::function<void()>> mask_events_;
  int slow_masks_ = 0;
  int64_t time_slices_ = 0;
  std::chrono::nanoseconds busy_{};
  std::optional<Cluster> cluster_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_

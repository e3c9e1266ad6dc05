// The real Cluster, with fake workers, a fake network and a fake clock. All that happens follows
// from the seed.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/simulator/fake_worker.h"

namespace shardwell {

// A worker's process, and its stream to the coordinator.
struct SimulatedProcess {
  FakeWorker worker;
  bool alive = true;
  bool frozen = false;
  bool cut_off = false;   // Nothing passes between it and the coordinator, for now.
  bool lies = false;      // Now and then it changes a message.
  std::string dismissal;  // Why it was turned away.

  std::optional<WorkerId> id;
  bool closed = false;  // By the coordinator.
  absl::Time next_heartbeat;
  std::deque<std::pair<absl::Time, SharedMessage>> down;
  std::deque<std::pair<absl::Time, rank::WorkerMessage>> up;
};

// What the client of one sequence has seen.
struct SimulatedStream {
  SequenceSpec spec;
  std::vector<TokenId> tokens;
  int prompt_logprobs = 0;
  int cached_tokens = 0;
  int inexact_tokens = 0;
  absl::Time last_token;
  std::optional<absl::Status> end;
};

class Simulator {
 public:
  struct Options {
    int size = 2;
    int groups = 1;
    Timeouts timeouts{.heartbeat = absl::Seconds(1), .step = absl::Seconds(3)};
    bool remote_spares = false;
    bool single_host_groups = false;
    int pages = 200;
    int max_sequences = 16;
    int max_batched_tokens = 256;
    int max_drafts = 0;
    int window = 0;
    bool use_store = true;
    bool null_model = false;
    int most_delay_ms = 20;  // Of a message.
  };

  Simulator(const Options& options, uint64_t seed);

  SimulatedProcess& Start(FakeHost host = {});
  void Kill(SimulatedProcess& process);
  // As SIGTERM does.
  static void Terminate(SimulatedProcess& process);
  // The workers find a new coordinator. The old one must have no open stream.
  void RestartCoordinator();

  // The streams of a request's choices. Their ids are filled in.
  std::vector<SimulatedStream*> Submit(SequenceSpec spec, int choices = 1);
  void Cancel(SimulatedStream& stream);

  // Ten milliseconds pass. Returns whether the coordinator heard anything.
  bool Step();
  void RunFor(absl::Duration time);
  // Returns false if ten minutes pass first.
  bool RunUntil(absl::FunctionRef<bool()> done);

  bool streams_ended() const { return open_streams_ == 0; }
  // Null for a vacancy.
  SimulatedProcess* Holder(int group, int rank);
  Cluster& cluster() { return *cluster_; }
  FakeWorld& world() { return world_; }
  std::list<SimulatedProcess>& processes() { return processes_; }
  std::deque<SimulatedStream>& streams() { return streams_; }
  const std::vector<std::string>& faults() const { return faults_; }
  // The real time that the coordinator has taken over workers' messages and over ticks.
  std::chrono::nanoseconds busy() const { return busy_; }

 private:
  void Connect(SimulatedProcess& process);
  void Disconnect(SimulatedProcess& process);
  void Work(SimulatedProcess& process);
  bool Deliver(SimulatedProcess& process);
  void Receive(const SequenceOutput& output);
  void End(SimulatedStream& stream, const absl::Status& status);
  void Timed(absl::FunctionRef<void()> call);
  absl::Time Later();

  const Options options_;
  FakeWorld world_;
  std::list<SimulatedProcess> processes_;
  std::deque<SimulatedStream> streams_;  // By id.
  int open_streams_ = 0;
  std::vector<std::string> faults_;
  int64_t steps_ = 0;
  std::chrono::nanoseconds busy_{};
  std::optional<Cluster> cluster_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_SIMULATOR_H_

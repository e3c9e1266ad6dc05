// A worker for the simulator: it speaks the rank protocol on a fake clock, over a fake model.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_FAKE_WORKER_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_FAKE_WORKER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/fake_ranks.h"
#include "coordinator/simulator/fake_host_tiers.h"
#include "proto/rank.pb.h"

namespace shardwell {

// A sequence with one of these sampling seeds kills the last rank of any group that computes it.
// kPoisonSeed does so in the sequence's first step there, and kSlowPoisonSeed in its second.
inline constexpr uint64_t kPoisonSeed = 666;
inline constexpr uint64_t kSlowPoisonSeed = 667;

// The last rank of any group refuses the adapter with these bytes.
inline constexpr char kBadAdapter[] = "bad";

// The fake model can be split among at most this many ranks.
inline constexpr int kMaxFakeSize = 6;
inline constexpr int kFakeContext = 1 << 16;

// What the whole fake model takes of memory. Each rank takes an equal part of the first two.
struct FakeMemory {
  static constexpr int64_t kWeightBytes = 120'000;
  static constexpr int64_t kPageBytes = 1200;    // This is for each pool.
  static constexpr float kStateFraction = 0.1F;  // The value of --state-memory-fraction.

  // The value of --kv-cache-memory-bytes. If it is 0, a rank's pools take all that its weights
  // leave, up to the pages of FakeWorld::description.
  int64_t given_bytes = 0;
};

// What a folder of weights holds.
struct FakeCheckpoint {
  int weights = 0;  // This is as in FakeRanks::UseWeights.
  // The last rank of any group fails to load it if either is set. Only the first shows in a check.
  bool fails_check = false;
  bool fails_load = false;
  // The name of a host on which the folder holds other weights, if there is one.
  std::string differs_on;
  bool deleted = false;  // No worker can prepare with it.
};

class FakeWorker;

// The state that all fake workers share.
struct FakeWorld {
  Clock clock;
  std::mt19937_64 random;
  // What each worker reports of its pools and limits when it has loaded.
  rank::Loaded description;
  // Whether the model has no KV and always samples token 0. That suits tests that need speed, or
  // that corrupt messages.
  bool null_model = false;
  // If this is absent, a rank takes no memory, and has the same pools at every size.
  std::optional<FakeMemory> memory;
  // Whether a GPU gives the same bits at every size, as a CPU does.
  bool any_size = false;
  absl::Duration load_time = absl::Milliseconds(300);
  // A worker takes up to this long to hash the files that it serves.
  int max_hash_ms = 200;
  // Whether it has hashed new weights by the end of their check.
  bool hashes_in_check = true;
  bool has_store = true;
  // The blocks that a host tier holds. If this is not 0, ranks fetch from one another's.
  int host_blocks = 0;
  // The workers, by the address at which they serve blocks.
  std::map<std::string, const FakeWorker*> workers;
  // While this is set, a third of the fetched shards fail verification.
  bool damages_fetches = false;
  int64_t failed_fetches = 0;
  // While this is set, restores are slow and read at most two blocks of the store.
  bool store_fails = false;
  // The checkpoints, by their folders. The cluster starts with the one whose name is empty.
  std::map<std::string, FakeCheckpoint> checkpoints;
  // The stored shards, by their weights and their KV head. A rank reads the head of its own number,
  // and writes every head that leaves that remainder when divided by its group's size.
  std::map<std::pair<int, int>, FakeRanks::Store> stores;
  // For each collective's name, the step that each of its ranks has reached.
  std::map<std::string, std::map<int, uint64_t>> arrivals;

  // Returns a random number from 0 to `bound - 1`.
  int Below(int bound) { return static_cast<int>(random() % bound); }
};

// The machine on which a fake worker runs, and what is installed there.
struct FakeHost {
  std::string name = "a";
  std::string device = "cpu";  // Any other name stands for a GPU.
  std::string build = "1";
  std::string placement_group;
  std::string weights = "right";
  std::map<std::string, std::string> gemm_choices;
  // The memory of one worker, and for a CPU that of its whole host.
  int64_t memory = int64_t{1} << 30;
  int64_t host_memory = int64_t{1} << 40;
};

// The simulator passes it the coordinator's messages, calls Run, and takes its answers from
// `outbox`.
class FakeWorker {
 public:
  FakeWorker(FakeWorld& world, FakeHost host, int pid)
      : world_(world), host_(std::move(host)), pid_(pid) {}
  FakeWorker(const FakeWorker&) = delete;
  FakeWorker& operator=(const FakeWorker&) = delete;

  // Begins a new stream, and returns its first message. The worker leaves its epoch, and keeps its
  // slice.
  rank::Register Connect();
  // Takes a message from the coordinator. Run does the work that it asks for.
  void Handle(SharedMessage message);
  // Does the work that is due at the world's present time.
  void Run();

  const FakeHost& host() const { return host_; }
  int pid() const { return pid_; }
  // Returns how many times it has loaded a slice.
  int loads() const { return loads_; }
  // Returns how many chunks of adapters it has asked for.
  int adapter_requests() const { return adapter_requests_; }
  bool holds_slice() const { return rank_.has_value(); }
  size_t host_blocks() const { return host_tiers_.size(); }
  // Returns whether it is in a step that will never end.
  bool hanging() const { return hanging_; }
  const rank::Seat& last_seat() const { return last_seat_; }
  const rank::Join& last_join() const { return last_join_; }

  std::deque<rank::WorkerMessage> outbox;

  // Tests set these to inject faults.
  bool stuck = false;          // Its next step never ends, and no load ends while this is set.
  bool isolated = false;       // It cannot reach the other ranks.
  bool fails_steps = false;    // It joins well, and fails every step.
  bool holds_exports = false;  // It steps on, but copies no saved page out of its pool.
  int joins_from_size = 0;     // It loads a rank of a smaller group, but fails to join it.
  int64_t stolen_memory = 0;   // Another program takes this much, which only a load finds out.
  int64_t lent_memory = 0;     // A trainer has this much, which shows only in Prepared.

  // The simulator clears this while the worker is dead, frozen or cut off.
  bool reachable = true;

  // The worker sets this when it computes a poison sequence, and the simulator then kills it.
  bool poisoned = false;

 private:
  struct NullModelSlot {
    int computed = 0;
    int length = 0;
    int max_length = 0;
    bool is_pooled = false;
  };

  // A folder, and the weights that it held when it was opened.
  struct OpenFiles {
    bool operator==(const OpenFiles&) const = default;

    std::string model;
    int weights = 0;
  };

  struct FakeAdapterSlot {
    rank::LoadAdapter order;
    std::string bytes;
  };

  // These nine are defined in fake_worker_weights.cc.
  OpenFiles Open(const std::string& model) const;
  std::string StampOf(const OpenFiles& files) const;
  void SendFingerprint(const OpenFiles& files, uint64_t check);
  void UseFiles(const OpenFiles& files, uint64_t check);
  void StartHashing();
  void CheckWeights(const rank::CheckWeights& request);
  std::string LoadError(const rank::Seat& seat) const;
  void ExpectAdapter(const rank::LoadAdapter& order);
  void AdvanceAdapter(const FakeAdapterSlot& slot);

  // These five are defined in fake_worker_tiers.cc.
  void FinishExports();
  void Export(const rank::StepPlan& plan);
  const FakeHostTiers::Pages* Fetch(const rank::Restore& restore, const rank::Block& block);
  rank::Restored Gather(const rank::Restore& restore);
  void FinishRestores();

  void EndEpoch();
  std::string NumericsId(const rank::Seat& seat) const;
  void OpenHostTier(const rank::Seat& seat);
  void Prepare(const rank::Assign& assign);
  std::optional<rank::Loaded> DescribeRank(int size) const;
  void AnswerSeat(const rank::Seat& seat);
  bool IsSuperseded() const;
  bool PrepareNccl(bool one_host);
  // These return false if the task must wait, and be tried again later.
  bool TryFinish(const rank::CoordinatorMessage& task);
  bool TryLoad(const rank::Seat& seat);
  bool ArriveAtBarrier(uint64_t step);
  bool HasMasksFor(const rank::StepPlan& plan);
  bool TryStep(const rank::StepPlan& plan);
  rank::StepResult RunNullModel(const rank::StepPlan& plan);

  FakeWorld& world_;
  const FakeHost host_;
  const int pid_;
  // The files that it serves, the number of the check that opened them, and those of the last
  // check.
  OpenFiles files_;
  uint64_t files_check_ = 0;
  OpenFiles staged_;
  // Whether it has yet to begin hashing the files that it serves.
  bool defers_hash_ = false;
  std::map<int, FakeAdapterSlot> adapters_;
  int adapter_requests_ = 0;
  int size_ = 0;
  std::optional<int> rank_;
  rank::Loaded description_;
  int loads_ = 0;
  rank::Seat last_seat_;
  rank::Join last_join_;
  // Whether its first use of NCCL confined it to its host. A new coordinator does not undo that.
  std::optional<bool> nccl_on_one_host_;
  std::optional<FakeRanks> model_;
  // The blocks of the export or the restore that is being made. The model takes this for its store.
  const std::shared_ptr<FakeRanks::Store> transfers_ = std::make_shared<FakeRanks::Store>();
  FakeHostTiers host_tiers_{static_cast<size_t>(world_.host_blocks), outbox};
  std::map<int, NullModelSlot> slots_;

  std::deque<SharedMessage> tasks_;
  std::optional<absl::Time> load_ends_at_;
  std::optional<absl::Time> fingerprint_due_at_;
  std::string collective_;
  bool hanging_ = false;
  std::optional<int> slow_poison_slot_;
  // Whether it has asked for the masks of the step that it is in, and the answer once that has
  // come.
  bool asked_for_masks_ = false;
  std::optional<rank::Masks> masks_;
  std::deque<rank::StepPlan> exports_;
  std::multimap<absl::Time, SharedMessage> restores_;  // These include the prefetches.
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_FAKE_WORKER_H_

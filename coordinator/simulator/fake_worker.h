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
#include "proto/rank.pb.h"

namespace shardwell {

// A sequence with this seed kills the last rank of any group that computes it: the first in its
// first step there, and the second in its second.
inline constexpr uint64_t kPoisonSeed = 666;
inline constexpr uint64_t kSlowPoisonSeed = 667;

// What all workers share.
struct FakeWorld {
  Clock clock;
  std::mt19937_64 random;
  rank::Loaded limits;  // What each answers.
  // With no KV, and token 0 for everything, for tests that need speed or that tell lies.
  bool null_model = false;
  absl::Duration load_time = absl::Milliseconds(300);
  bool store_fails = false;                                 // Restores are slow, and end early.
  std::map<int, std::shared_ptr<FakeRanks::Store>> stores;  // By rank.
  // By collective: the step that each rank has reached.
  std::map<std::string, std::map<int, uint64_t>> arrivals;

  int Below(int bound) { return static_cast<int>(random() % bound); }
};

struct FakeHost {
  std::string name = "a";
  std::string device = "cpu";  // Any other is a GPU.
  std::string build = "1";
  std::string weights = "right";
  std::map<std::string, std::string> gemm_choices;
};

class FakeWorker {
 public:
  FakeWorker(FakeWorld& world, FakeHost host, int pid)
      : world_(world), host_(std::move(host)), pid_(pid) {}

  // For a new stream. It leaves its epoch, and keeps its slice.
  rank::Register Connect();
  void Handle(SharedMessage message);
  // Does what is due by now.
  void Run();

  const FakeHost& host() const { return host_; }
  int pid() const { return pid_; }
  int loads() const { return loads_; }
  bool hanging() const { return hanging_; }
  const rank::Seat& last_seat() const { return last_seat_; }
  const rank::Join& last_join() const { return last_join_; }

  std::deque<rank::WorkerMessage> outbox;
  bool stuck = false;          // Its next step or load never ends.
  bool isolated = false;       // It cannot reach the other ranks.
  bool sick = false;           // It joins well, and fails every step.
  bool holds_exports = false;  // It steps on, but copies no saved page out of its pool.
  bool poisoned = false;       // Set when it has met the poison.

 private:
  struct Slot {
    int computed = 0;
    int length = 0;
    int max_length = 0;
  };

  void EndEpoch();
  void FinishExports();
  bool TryFinish(const rank::CoordinatorMessage& task);
  bool TryLoad(const rank::Seat& seat);
  bool Meet(uint64_t step);
  bool TryStep(const rank::StepPlan& plan);
  rank::StepResult RunNullModel(const rank::StepPlan& plan);

  FakeWorld& world_;
  const FakeHost host_;
  const int pid_;
  int size_ = 0;
  std::optional<int> rank_;
  int loads_ = 0;
  rank::Seat last_seat_;
  rank::Join last_join_;
  std::optional<FakeRanks> model_;
  std::map<int, Slot> slots_;

  std::deque<SharedMessage> tasks_;
  std::optional<absl::Time> loaded_at_;
  std::optional<absl::Time> fingerprinted_at_;
  std::string collective_;
  bool hanging_ = false;
  std::optional<int> slow_poison_slot_;
  std::deque<rank::StepPlan> exports_;
  std::multimap<absl::Time, rank::Restore> restores_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_FAKE_WORKER_H_

// Does to a simulated cluster, at random, what a training job does: it sends requests for adapters
// and embeddings, brings new weights, some of them bad, and has the cluster sleep and wake.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_TRAINER_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_TRAINER_H_

#include <cstdint>
#include <random>

#include "coordinator/simulator/simulator.h"

namespace shardwell {

// How the operations of many runs have ended.
struct TrainerTotals {
  int64_t updates = 0;
  int64_t updates_while_asleep = 0;
  int64_t refused_updates = 0;
  int64_t updates_gone_back = 0;
  int64_t sleeps = 0;
  int64_t resets = 0;
};

// It fails the test if an operation ends in a way that its arguments rule out.
class Trainer {
 public:
  // The arguments must outlive the trainer.
  Trainer(Simulator& sim, std::mt19937_64& random, TrainerTotals& totals)
      : sim_(sim), random_(random), totals_(totals) {}

  // May give a request an adapter, or make it a pooled one.
  void Vary(SequenceSpec& spec);
  // Begins an operation, unless one is under way.
  void Act();
  // Wakes the cluster if need be, and returns whether it is awake with no operation under way.
  bool Settle();

 private:
  int Below(int bound) { return static_cast<int>(random_() % bound); }
  void Update();
  void Sleep();
  void WakeUp();

  Simulator& sim_;
  std::mt19937_64& random_;
  TrainerTotals& totals_;
  bool busy_ = false;
  int last_version_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_TRAINER_H_

// How many tokens to draft. It goes by a model of costs and not by a clock, since every rank must
// decide alike. It changes only the speed.
#ifndef SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_
#define SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_

#include <span>
#include <vector>

#include "model/model_config.h"

namespace shardwell {

// What a sequence's latest drafts say about its next ones. With no news it drifts back to a hopeful
// guess, so drafting that has stopped is tried again.
class Acceptance {
 public:
  // Once for each step.
  void Record(int drafted, int accepted);

  // That the draft at `depth`, from 0, is accepted if those before it are.
  double Chance(int depth) const;

 private:
  struct Tally {
    double tried = 0;
    double accepted = 0;
  };

  Tally first_;
  Tally later_;
};

// One row of a step.
struct DraftOffer {
  int context = 0;  // Tokens before it.
  int tokens = 0;   // That it has without drafts.
  int limit = 0;    // The drafts that it could have.
  const Acceptance* acceptance = nullptr;
};

class DraftPolicy {
 public:
  // `balanced_rows` is that of BackendTraits. Drafts cost a pass each if the config has a head.
  DraftPolicy(const ModelConfig& config, double balanced_rows);

  // The lengths, by offer, that are expected to give the most tokens in a given time.
  std::vector<int> Choose(std::span<const DraftOffer> offers) const;

 private:
  // Times are in multiples of reading the weights that one token uses.
  double PassTime(double rows, double contexts, double attended) const;

  const double balanced_rows_;
  const Routing routing_;
  // As shares of those weights. The last two are for each token of context.
  double experts_ = 0;
  double head_ = 0;
  double kv_ = 0;
  double attention_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_

// Chooses how many tokens to draft for each sequence. It goes by a model of costs and not by a
// clock, since every rank must decide alike. It affects only the speed.
#ifndef SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_
#define SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_

#include <span>
#include <vector>

#include "model/mlp.h"
#include "worker/model/cost.h"

namespace shardwell {

// Estimates how likely a sequence's next drafts are to be accepted, from its recent ones. While
// nothing is drafted, the estimate drifts back to an optimistic prior, so drafting is tried again.
class Acceptance {
 public:
  // Call this once for each step, also for one without drafts.
  void Record(int drafted, int accepted);

  // Returns the chance that the draft at index `depth` is accepted, given that those before it are.
  double Chance(int depth) const;

 private:
  // Counts in which older steps weigh less.
  struct Tally {
    double tried = 0;
    double accepted = 0;
  };

  Tally first_drafts_;
  Tally later_drafts_;
};

// One sequence of a step, as the policy sees it.
struct DraftOffer {
  int context = 0;  // The tokens that it has cached.
  int tokens = 0;   // The tokens that the step computes for it without any drafts.
  int limit = 0;    // The most drafts that it could have.
  const Acceptance* acceptance = nullptr;
};

class DraftPolicy {
 public:
  struct Options {
    Cost token;  // The cost of a token in the model.
    Cost draft;  // The cost of making one draft.
    Routing routing;
    double balanced_rows = 1;  // As in BackendTraits.
  };

  explicit DraftPolicy(const Options& options);

  // Returns the number of drafts for each offer that is expected to give the most tokens a second.
  std::vector<int> Choose(std::span<const DraftOffer> offers) const;

 private:
  // The unit of time is how long it takes to read the weights that one token uses.
  //
  // Estimates a pass of the model over `rows` tokens. `contexts` is the sum of the sequences'
  // cached tokens, and `attended` the sum over the rows of the cached tokens that each attends to.
  double PassTime(double rows, double contexts, double attended) const;
  // Estimates a pass of the drafter that makes one draft for each of `sequences` sequences.
  double DraftPassTime(int sequences) const;

  const double balanced_rows_;
  const Routing routing_;
  // These are the Costs, as fractions of the weights that one token uses.
  const double expert_weights_;
  const double draft_weights_;
  const double context_reads_;
  const double context_products_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_DRAFT_POLICY_H_

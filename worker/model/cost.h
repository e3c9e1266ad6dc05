// The work that a token causes, from which the draft policy estimates the time of a step. The
// figures count values, not bytes, and cover all ranks together.
#ifndef SHARDWELL_WORKER_MODEL_COST_H_
#define SHARDWELL_WORKER_MODEL_COST_H_

namespace shardwell {

struct Cost {
  double weights = 0;         // The weights that one token is multiplied by.
  double expert_weights = 0;  // Those of the weights that belong to the token's routed experts.
  // These two are for each token of context: the cached values that are read, and the
  // multiply-adds of one query. A layer whose cache does not grow with the context has none.
  double context_reads = 0;
  double context_products = 0;

  Cost& operator+=(const Cost& other) {
    weights += other.weights;
    expert_weights += other.expert_weights;
    context_reads += other.context_reads;
    context_products += other.context_products;
    return *this;
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_COST_H_

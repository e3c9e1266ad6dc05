// Turns the vectors that the ranks have pooled into embeddings or scores.
#ifndef SHARDWELL_COORDINATOR_API_POOLED_VECTORS_H_
#define SHARDWELL_COORDINATOR_API_POOLED_VECTORS_H_

#include <vector>

namespace shardwell {

using PooledVectors = std::vector<std::vector<float>>;

// Cuts each hidden state to `dimensions` values, and scales it to a length of 1 if `normalize` is
// set.
PooledVectors ToEmbeddings(int dimensions, bool normalize, PooledVectors states);

// These two return one vector, which has a score for each document.

// Returns the cosine of each document's embedding and its query's. `states` has the hidden states
// of `queries` queries, and then those of the documents. A single query serves all of them.
PooledVectors ToCosines(int dimensions, int queries, PooledVectors states);
// Returns the log-odds of relevance that each entry of `logits` gives, or the probability if
// `as_probabilities` is set. An entry has the logit of "relevant", after that of "not relevant" if
// the model has one.
PooledVectors ToRelevance(bool as_probabilities, const PooledVectors& logits);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_POOLED_VECTORS_H_

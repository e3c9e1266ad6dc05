// How a model that runs under --runner pooling turns an input into an embedding or a score.
#ifndef SHARDWELL_COORDINATOR_API_POOLER_CONFIG_H_
#define SHARDWELL_COORDINATOR_API_POOLER_CONFIG_H_

#include <cstdint>

#include "proto/step.pb.h"

namespace shardwell {

struct PoolerConfig {
  // How a reranker's prompt is made of a query and a document.
  enum class PairFormat : uint8_t {
    kTemplate,  // The chat template renders them, as messages of the roles "query" and "document".
    kJoinedTexts,   // The document's text follows the query's.
    kJoinedTokens,  // Each is tokenized on its own, as transformers does with a pair of texts.
  };

  rank::Pooling pooling = rank::LAST_TOKEN;
  // Whether the ranks give the logits of a reranker's labels. Otherwise they give a hidden state.
  bool is_reranker = false;
  PairFormat pair_format = PairFormat::kJoinedTexts;
  // The number of values that the ranks give for an input. A reranker has one label, or two of
  // which the second means "relevant".
  int width = 0;
  // These two are the defaults for requests. The activation scales an embedding to a length of 1,
  // and turns a reranker's logits into a probability.
  int dimensions = 0;
  bool use_activation = true;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_POOLER_CONFIG_H_

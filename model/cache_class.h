// A cache class is a set of layers that keep the same arrays for each token, for equally long.
// Plans, pools, the host tier and shards all go by this description, and know nothing else of the
// layers.
#ifndef SHARDWELL_MODEL_CACHE_CLASS_H_
#define SHARDWELL_MODEL_CACHE_CLASS_H_

#include <string>
#include <vector>

#include "model/cache_layout.h"
#include "model/retention.h"

namespace shardwell {

// One array that a layer keeps for each token. Its heads are those of the whole model, of which a
// rank holds some.
struct CachedArray {
  int heads = 0;
  int width = 0;
};

struct CacheClass {
  std::string name;  // "full", "window" or "draft". The names of its shards start with this.
  Retention retention = Retention::kWholePrefix;
  int window = 0;  // Under Retention::kLastWindow, how many of the last tokens a query reads.
  // Classes of one pool share their page numbers, so their pages are allocated, copied, saved and
  // restored together. They all have the same retention.
  int pool = kPrefixPool;
  // Whether a stored block is of use only with this class's shard. The MTP module's KV is not
  // needed for a hit: without it the drafts are worse, but the tokens are the same.
  bool needed_for_hit = true;
  std::vector<int> layers;          // The layers' numbers in the model.
  std::vector<CachedArray> arrays;  // Keys and then values, or values alone.

  CacheLayout layout() const { return arrays.size() == 1 ? CacheLayout::kK : CacheLayout::kKV; }
};

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_CACHE_CLASS_H_

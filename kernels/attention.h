// The kernels of softmax attention over paged KV, as one object that a backend makes for each cache
// class.
#ifndef SHARDWELL_KERNELS_ATTENTION_H_
#define SHARDWELL_KERNELS_ATTENTION_H_

#include <span>

#include "base/types.h"
#include "kernels/kv_pool.h"
#include "kernels/views.h"

namespace shardwell {

// Describes one layer's attention on one rank.
//
// A row of the `qkv` view holds the query heads, then the key heads, and then the value heads.
// Under CacheLayout::kK it has no key heads: a key is then the stored value times `key_norm`,
// rotated.
struct AttentionLayer {
  int index = 0;  // The layer's index in its KvPool.
  int query_heads = 0;
  std::span<const Range> groups;  // For each KV head of the pool, the query heads that read it.
  float scale = 1;                // Scores are multiplied by this before the softmax.
  // A query sees this many tokens, its own included. Zero means that it sees the whole context.
  int window = 0;
  // The weights of an RMS norm over each head, which comes before RoPE. Null means no such norm.
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  bool norms_values = false;  // Whether each value head gets an RMS norm without weights.
  float norm_epsilon = 0;
  Rotation rotation;
  // Only CacheLayout::kK needs this: row p holds what Backend::RopeAngles gives for position p.
  View key_angles;
  int first_key = 0;  // Earlier positions have no KV, and no query sees them.
  // A pool of DType::kFp8 holds each key and value divided by its head's scale. These arrays have
  // an entry for each KV head of the pool. Null means scales of 1. Other pools ignore them.
  const float* key_scales = nullptr;
  const float* value_scales = nullptr;
  // Each query head's sink, or null if there are none. A sink is a score that is not scaled, joins
  // the softmax once, and has no value.
  const float* sinks = nullptr;
  bool has_sinks = false;  // This tells Backend::CreateAttention whether the layers will have any.
};

// The methods are operations of the backend that made the object, and follow its rules. The layers
// that are passed in may differ only in their index, norm weights, scales and sinks.
class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  // Divides the work of the next forward pass over the device, once for all layers. `runs` has the
  // positions that the pass computes for each sequence. Call it outside any graph capture, and
  // also before a graph is replayed.
  virtual void Plan(std::span<const Range> runs) = 0;

  // Applies the norms and RoPE to the queries in place, and to the keys, and writes the keys and
  // values to their pages. `angles` is what Backend::RopeAngles gives for the batch.
  virtual void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles,
                              View qkv, KvPool& pool) = 0;

  // Computes causal attention for the queries in `qkv`, reading every key and value from the pages.
  // What a page holds outside a query's view, NaN included, has no effect on that query, provided
  // that RotateAndStore wrote the earlier tokens of the page in which its window starts.
  virtual void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv,
                      const KvPool& pool, View out) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_ATTENTION_H_

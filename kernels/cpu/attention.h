// The CPU's AttentionKernels. This file divides the work among threads, and attention_tile.h has
// the arithmetic.
#ifndef SHARDWELL_KERNELS_CPU_ATTENTION_H_
#define SHARDWELL_KERNELS_CPU_ATTENTION_H_

#include <cstddef>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/paged_kv.h"
#include "kernels/cpu/thread_pool.h"

namespace shardwell::cpu {

// Divides a batch's attention among threads. All the query heads of one KV head, for a run of
// tokens, go to one thread, so that the keys and values are read from memory once for all of them.
// The object keeps its scratch memory from call to call.
class Attention final : public AttentionKernels {
 public:
  // `threads` must outlive this object. With `in_bf16`, it uses AttendSplitInBf16.
  Attention(ThreadPool& threads, bool in_bf16)
      : threads_(threads),
        attend_split_(in_bf16 ? AttendSplitInBf16 : AttendSplit),
        scratch_(threads.threads()) {}

  // Does nothing: Attend divides the work again for each layer, which costs a CPU little.
  void Plan(std::span<const Range> /*runs*/) override {}
  void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles, View qkv,
                      KvPool& pool) override;
  void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv, const KvPool& kv_pool,
              View out) override;

 private:
  // The queries of some consecutive tokens of one sequence that read one KV head.
  struct WorkItem {
    KvHead kv;
    // The item's part of queries_.
    Range queries;
    // The splits of the context that any of the queries can see.
    Range splits;
    // Where the item's partials start in partials_. Only RunTaskPerSplit uses this.
    size_t first_partial;
  };
  // One split of one item.
  struct SplitTask {
    int item;
    int split;
  };
  // One thread's scratch memory, aligned so that threads do not share a cache line.
  struct alignas(64) Scratch {
    // The merged partials of an item's splits so far.
    std::vector<float> merged;
    // The partials of the split that is merged next.
    std::vector<float> incoming;
    // The keys and values of one split, where AttendSplit does not use them as they are stored.
    std::vector<float> split_kv;
  };

  // Fills queries_ and items_ for one layer.
  void MakeItems(const AttentionLayer& layer, const BatchView& batch, View qkv, const PagedKv& pool,
                 View out);
  // Computes each query's partial softmax over one split, of kSplitTokens positions, of
  // items_[index].
  void AttendItemSplit(size_t index, int split, float* partials, float* scratch) const;
  // Runs a task for each item, which computes and merges the item's splits in order.
  void RunTaskPerItem(const PagedKv& pool);
  // Runs a task for each split of each item, and then merges each item's partials in order. The
  // bits are the same as RunTaskPerItem's, but a few long contexts can keep more threads busy.
  void RunTaskPerSplit(const PagedKv& pool);
  std::span<const Query> QueriesOf(const WorkItem& item) const {
    return std::span(queries_).subspan(item.queries.begin, item.queries.size());
  }

  ThreadPool& threads_;
  decltype(&AttendSplit) attend_split_;
  // Each thread has one entry.
  std::vector<Scratch> scratch_;
  std::vector<Query> queries_;
  std::vector<WorkItem> items_;
  std::vector<SplitTask> split_tasks_;
  std::vector<float> partials_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ATTENTION_H_

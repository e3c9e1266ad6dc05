#ifndef SHARDWELL_KERNELS_CPU_ATTENTION_H_
#define SHARDWELL_KERNELS_CPU_ATTENTION_H_

#include <cstddef>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/paged_kv.h"
#include "kernels/cpu/thread_pool.h"

namespace shardwell::cpu {

// Shares a batch's attention among threads. All the query heads of a KV head, for a run of tokens,
// go to one thread, so keys and values are read from memory once for all of them. Keeps its working
// memory from call to call.
class Attention final : public AttentionKernels {
 public:
  explicit Attention(ThreadPool& threads) : threads_(threads), scratch_(threads.threads()) {}

  // The work is divided anew for each layer, which costs a CPU little.
  void Plan(std::span<const Range> /*runs*/) override {}
  void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles, View qkv,
                      KvPool& pool) override;
  void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv, const KvPool& kv_pool,
              View out) override;

 private:
  struct Item {
    KvHead kv;
    Range queries;  // In queries_.
    Range splits;
    size_t first_partial;  // In partials_, when splits are computed apart.
  };
  struct SplitTask {
    int item;
    int split;
  };
  struct alignas(64) Scratch {
    std::vector<float> running;
    std::vector<float> later;
    std::vector<float> keys;
  };

  void MakeItems(const AttentionLayer& layer, const BatchView& batch, View qkv, const PagedKv& pool,
                 View out);
  void AttendItem(size_t index, int split, float* partials, float* scratch) const;
  void RunWholeItems(const PagedKv& pool);
  void RunSplitsApart(const PagedKv& pool);
  std::span<const Query> QueriesOf(const Item& item) const {
    return std::span(queries_).subspan(item.queries.begin, item.queries.size());
  }

  ThreadPool& threads_;
  std::vector<Scratch> scratch_;  // By thread.
  std::vector<Query> queries_;
  std::vector<Item> items_;
  std::vector<SplitTask> split_tasks_;
  std::vector<float> partials_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ATTENTION_H_

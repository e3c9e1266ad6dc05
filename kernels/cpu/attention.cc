// Cuts a batch's attention into work items, and runs them on the thread pool.
#include "kernels/cpu/attention.h"

#include <algorithm>

#include "kernels/cpu/for_each_row.h"
#include "kernels/cpu/row_ops.h"

namespace shardwell::cpu {
namespace {

// A work item has about this many queries: enough to repay fetching a split's KV, and few enough
// that their partials stay in the cache.
constexpr int kItemQueries = 96;
// With fewer items for each thread than this, some threads would be idle at the end.
constexpr int kItemsPerThread = 4;
// RunTaskPerSplit keeps all partials at once, so it is used only if they fit in 32 MiB.
constexpr size_t kMaxPartialFloats = size_t{8} << 20;

void GrowTo(std::vector<float>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

}  // namespace

void Attention::RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles,
                               View qkv, KvPool& pool) {
  ForEachRow(threads_, qkv, [&](int t) {
    const int sequence = batch.token_sequences[t];
    RotateAndStoreRow(layer, static_cast<PagedKv&>(pool),
                      sequence != kNoSequence ? batch.PagesOf(sequence) : nullptr,
                      batch.positions[t], angles.Row(t), qkv.Row(t));
  });
}

void Attention::Attend(const AttentionLayer& layer, const BatchView& batch, View qkv,
                       const KvPool& kv_pool, View out) {
  const auto& pool = static_cast<const PagedKv&>(kv_pool);
  MakeItems(layer, batch, qkv, pool, out);
  for (Scratch& scratch : scratch_) GrowTo(scratch.split_kv, ScratchFloats(pool, layer.index));
  const bool too_few_items =
      threads_.threads() > 1 && items_.size() < kItemsPerThread * threads_.threads();
  size_t partials = 0;
  for (const WorkItem& item : items_)
    partials += size_t{1} * item.queries.size() * item.splits.size();
  const bool has_long_contexts = partials > queries_.size();
  const bool partials_fit = partials * PartialFloats(pool) <= kMaxPartialFloats;
  if (too_few_items && has_long_contexts && partials_fit) {
    RunTaskPerSplit(pool);
  } else {
    RunTaskPerItem(pool);
  }
}

void Attention::MakeItems(const AttentionLayer& layer, const BatchView& batch, View qkv,
                          const PagedKv& pool, View out) {
  queries_.clear();
  items_.clear();
  for (int sequence = 0; sequence < batch.sequences; ++sequence) {
    const int end = batch.sequence_starts[sequence + 1];
    for (int head = 0; head < pool.shape().heads; ++head) {
      const Range group = layer.groups[head];
      const int item_tokens = std::max(1, kItemQueries / group.size());
      for (int first = batch.sequence_starts[sequence]; first < end; first += item_tokens) {
        const int first_query = static_cast<int>(queries_.size());
        for (int t = first; t < std::min(first + item_tokens, end); ++t) {
          const int context_end = batch.positions[t] + 1;
          const int window_begin = layer.window > 0 ? context_end - layer.window : 0;
          const Range visible{std::max(layer.first_key, window_begin), context_end};
          for (int h = group.begin; h < group.end; ++h) {
            const int column = h * pool.shape().head_dim;
            queries_.push_back({qkv.Row(t) + column, visible, out.Row(t) + column,
                                layer.sinks != nullptr ? &layer.sinks[h] : nullptr});
          }
        }
        items_.push_back({.kv = {&pool, batch.PagesOf(sequence), &layer, head},
                          .queries = {first_query, static_cast<int>(queries_.size())},
                          .splits = {queries_[first_query].visible.begin / kSplitTokens,
                                     CeilDiv(queries_.back().visible.end, kSplitTokens)}});
      }
    }
  }
}

void Attention::AttendItemSplit(size_t index, int split, float* partials, float* scratch) const {
  const WorkItem& item = items_[index];
  // AttendSplit prefetches the keys of the work that probably follows, which is this item's next
  // split, or else the next item's first.
  const bool is_last_split = split + 1 == item.splits.end;
  const WorkItem& next = items_[std::min(index + (is_last_split ? 1 : 0), items_.size() - 1)];
  attend_split_({&item.kv, QueriesOf(item), split},
                {&next.kv, QueriesOf(next), is_last_split ? next.splits.begin : split + 1},
                partials, scratch);
}

void Attention::RunTaskPerItem(const PagedKv& pool) {
  threads_.Run(static_cast<int>(items_.size()), [&](int task, int thread) {
    const WorkItem& item = items_[task];
    const std::span<const Query> queries = QueriesOf(item);
    auto& [merged, incoming, split_kv] = scratch_[thread];
    GrowTo(merged, queries.size() * PartialFloats(pool));
    GrowTo(incoming, merged.size());
    AttendItemSplit(task, item.splits.begin, merged.data(), split_kv.data());
    for (int split = item.splits.begin + 1; split < item.splits.end; ++split) {
      AttendItemSplit(task, split, incoming.data(), split_kv.data());
      MergePartials(pool, item.queries.size(), incoming.data(), merged.data());
    }
    FinishPartials(item.kv, queries, merged.data());
  });
}

void Attention::RunTaskPerSplit(const PagedKv& pool) {
  // Returns where the partials of one of an item's splits start in partials_.
  const auto offset = [&pool](const WorkItem& item, size_t splits_before) {
    return item.first_partial + splits_before * item.queries.size() * PartialFloats(pool);
  };
  split_tasks_.clear();
  size_t floats = 0;
  for (int i = 0; i < items_.size(); ++i) {
    WorkItem& item = items_[i];
    item.first_partial = floats;
    floats = offset(item, item.splits.size());
    for (int split = item.splits.begin; split < item.splits.end; ++split) {
      split_tasks_.push_back({i, split});
    }
  }
  GrowTo(partials_, floats);
  threads_.Run(static_cast<int>(split_tasks_.size()), [&](int task, int thread) {
    const auto [index, split] = split_tasks_[task];
    const WorkItem& item = items_[index];
    AttendItemSplit(index, split, &partials_[offset(item, split - item.splits.begin)],
                    scratch_[thread].split_kv.data());
  });
  threads_.Run(static_cast<int>(items_.size()), [&](int task, int /*thread*/) {
    const WorkItem& item = items_[task];
    float* merged = &partials_[item.first_partial];
    for (int i = 1; i < item.splits.size(); ++i) {
      MergePartials(pool, item.queries.size(), &partials_[offset(item, i)], merged);
    }
    FinishPartials(item.kv, QueriesOf(item), merged);
  });
}

}  // namespace shardwell::cpu

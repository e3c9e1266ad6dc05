#include "kernels/cpu/attention.h"

#include <algorithm>

#include "kernels/cpu/for_each_row.h"
#include "kernels/cpu/row_ops.h"

namespace shardwell::cpu {
namespace {

// Enough queries to repay fetching a split, and few enough that their partials stay in cache.
constexpr int kItemQueries = 96;
// With fewer items a thread than this, some threads would stand idle at the end.
constexpr int kItemsPerThread = 4;
// Splits that are computed apart keep all their partials: at most 32 MiB of them.
constexpr size_t kMaxPartialFloats = size_t{8} << 20;

void Grow(std::vector<float>& buffer, size_t size) {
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
  for (Scratch& scratch : scratch_) {
    if (!pool.HasKeys(layer.index)) Grow(scratch.keys, size_t{kSplitTokens} * pool.padded_dim());
  }
  const bool few = threads_.threads() > 1 && items_.size() < kItemsPerThread * threads_.threads();
  size_t partials = 0;
  for (const Item& item : items_) partials += size_t{1} * item.queries.size() * item.splits.size();
  const bool apart =
      few && partials > queries_.size() && partials * PartialFloats(pool) <= kMaxPartialFloats;
  apart ? RunSplitsApart(pool) : RunWholeItems(pool);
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
          const int seen = batch.positions[t] + 1;
          const Range visible{std::max(layer.first_key, layer.window > 0 ? seen - layer.window : 0),
                              seen};
          for (int h = group.begin; h < group.end; ++h) {
            const int column = h * pool.shape().head_dim;
            queries_.push_back({qkv.Row(t) + column, visible, out.Row(t) + column});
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

void Attention::AttendItem(size_t index, int split, float* partials, float* scratch) const {
  const Item& item = items_[index];
  const bool last = split + 1 == item.splits.end;
  const Item& next = items_[std::min(index + (last ? 1 : 0), items_.size() - 1)];
  AttendSplit({&item.kv, QueriesOf(item), split},
              {&next.kv, QueriesOf(next), last ? next.splits.begin : split + 1}, partials, scratch);
}

void Attention::RunWholeItems(const PagedKv& pool) {
  threads_.Run(static_cast<int>(items_.size()), [&](int task, int thread) {
    const Item& item = items_[task];
    const std::span<const Query> queries = QueriesOf(item);
    auto& [running, later, keys] = scratch_[thread];
    Grow(running, queries.size() * PartialFloats(pool));
    Grow(later, running.size());
    AttendItem(task, item.splits.begin, running.data(), keys.data());
    for (int split = item.splits.begin + 1; split < item.splits.end; ++split) {
      AttendItem(task, split, later.data(), keys.data());
      MergePartials(pool, item.queries.size(), later.data(), running.data());
    }
    FinishPartials(pool, queries, running.data());
  });
}

void Attention::RunSplitsApart(const PagedKv& pool) {
  const auto offset = [&pool](const Item& item, size_t splits_before) {
    return item.first_partial + splits_before * item.queries.size() * PartialFloats(pool);
  };
  split_tasks_.clear();
  size_t floats = 0;
  for (int i = 0; i < items_.size(); ++i) {
    Item& item = items_[i];
    item.first_partial = floats;
    floats = offset(item, item.splits.size());
    for (int split = item.splits.begin; split < item.splits.end; ++split) {
      split_tasks_.push_back({i, split});
    }
  }
  Grow(partials_, floats);
  threads_.Run(static_cast<int>(split_tasks_.size()), [&](int task, int thread) {
    const auto [index, split] = split_tasks_[task];
    const Item& item = items_[index];
    AttendItem(index, split, &partials_[offset(item, split - item.splits.begin)],
               scratch_[thread].keys.data());
  });
  threads_.Run(static_cast<int>(items_.size()), [&](int task, int /*thread*/) {
    const Item& item = items_[task];
    float* running = &partials_[item.first_partial];
    for (int i = 1; i < item.splits.size(); ++i) {
      MergePartials(pool, item.queries.size(), &partials_[offset(item, i)], running);
    }
    FinishPartials(pool, QueriesOf(item), running);
  });
}

}  // namespace shardwell::cpu

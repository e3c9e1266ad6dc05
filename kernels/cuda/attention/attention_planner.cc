// Cuts a batch into strips, and splits long contexts so that all thread blocks have similar work.
#include "kernels/cuda/attention/attention_planner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

namespace shardwell::cuda {
namespace {

// A run of up to this many rows goes to the narrow kernel. Four narrow strips read a context no
// more slowly than one wide strip that is mostly empty.
constexpr int kMaxNarrowRows = 64;

// Returns the most tiles that an item may have without being split, if an even division of the work
// gives each thread block `share` tiles. A thread block should get several parts, so that all end
// at about the same time. But a short part is not worth the cost of starting and merging it, and
// that cost is far higher in the wide kernel.
int64_t MaxUnsplitTiles(int64_t share, bool wide) {
  return wide ? std::max<int64_t>({share / 3, std::min<int64_t>(share, 128), 8})
              : std::max(share / 4, std::min<int64_t>(share, 8));
}

}  // namespace

int AttentionPlanner::MaxItems(const BatchLimits& limits, bool wide) const {
  const int strip = StripRows(options_.padded_dim, wide);
  const int64_t rows =
      wide ? int64_t{limits.tokens} * options_.group_size
           : int64_t{limits.sequences} * std::max(kMaxNarrowRows, options_.group_size);
  return static_cast<int>(rows / strip) + limits.sequences + kMaxAddedItems;
}

void AttentionPlanner::Plan(std::span<const Range> runs, bool splits,
                            std::span<const int> omitted) {
  for (auto& items : items_) items.clear();
  merges_.clear();
  partial_rows_ = added_items_ = 0;
  int token = 0;
  for (int sequence = 0; sequence < runs.size(); ++sequence) {
    if (!std::ranges::binary_search(omitted, sequence)) AddStrips(sequence, token, runs[sequence]);
    token += runs[sequence].size();
  }
  for (const bool wide : {false, true}) {
    Sort(items_[wide ? 1 : 0]);
    if (splits) SplitLongItems(wide);
    if (!wide) narrow_merges_ = static_cast<int>(merges_.size());
  }
}

// The short runs alone outnumber the thread blocks, so thread blocks claim further work whether or
// not contexts are split.
std::vector<Range> AttentionPlanner::TestRuns() const {
  // A long context has two fixed splits and a bit more. The runs of each kind cycle through
  // kVariations different lengths.
  constexpr int kLongContext = 2 * kSplitKeys + 70;
  constexpr int kVariations = 29;
  const int wide_tokens = std::max(kMaxNarrowRows / options_.group_size + 1, 2);
  const int narrow_runs = options_.blocks[0] / options_.kv_heads + 1;
  const int wide_runs = options_.blocks[1] / options_.kv_heads + 1;
  std::vector<Range> runs;
  const auto add = [&](int count, int context, int tokens) {
    for (int i = 0; i < count; ++i) {
      const int past = context + i % kVariations;
      runs.push_back({past, past + tokens});
    }
  };
  add(1, kLongContext, wide_tokens);
  add(CeilDiv(narrow_runs, 2), kLongContext, 1);
  add(narrow_runs, 1, 1);
  add(wide_runs, 1, wide_tokens);
  return runs;
}

int AttentionPlanner::TilesOf(const AttentionItem& item) const {
  const int shift = std::countr_zero<unsigned>(TileKeys(options_.padded_dim));
  return ((item.keys.end - 1) >> shift) - (item.keys.begin >> shift) + 1;
}

void AttentionPlanner::Sort(std::vector<AttentionItem>& items) const {
  std::ranges::sort(items, {}, [this](const AttentionItem& item) {
    return std::tuple(-TilesOf(item), item.sequence, item.keys.begin, -item.token);
  });
}

void AttentionPlanner::AddStrips(int sequence, int first_token, Range run) {
  const int group_size = options_.group_size;
  const int rows = run.size() * group_size;
  const bool wide = run.size() > 1 && rows > kMaxNarrowRows;
  const int strip = StripRows(options_.padded_dim, wide);
  for (int row = 0; row < rows; row += strip) {
    const int count = std::min(strip, rows - row);
    const int position = run.begin + row / group_size;
    items_[wide ? 1 : 0].push_back(
        {.sequence = sequence,
         .token = first_token + row / group_size,
         .position = position,
         .head_in_group = row % group_size,
         .rows = count,
         .keys = {std::max(options_.first_key, position + 1 - options_.window),
                  run.begin + (row + count - 1) / group_size + 1},
         .partial = -1});
  }
}

// Where an item is split decides the bits of its result. A deterministic plan may therefore choose
// only whether to split it, and does so at every multiple of kSplitKeys.
void AttentionPlanner::SplitLongItems(bool wide) {
  std::vector<AttentionItem>& items = items_[wide ? 1 : 0];
  const int tile = TileKeys(options_.padded_dim);
  int64_t total = 0;
  for (const AttentionItem& item : items) total += TilesOf(item);
  const int64_t max_tiles = MaxUnsplitTiles(
      CeilDiv<int64_t>(total * options_.kv_heads, options_.blocks[wide ? 1 : 0]), wide);

  const size_t whole = items.size();
  for (size_t i = 0; i < whole && TilesOf(items[i]) > max_tiles; ++i) {
    const int begin = items[i].keys.begin;
    if (options_.deterministic) {
      Split(items, i, begin / kSplitKeys * kSplitKeys, kSplitKeys);
    } else {
      // A row's parts are merged one after another, so very many would cost more than they save.
      const int tiles = TilesOf(items[i]);
      const int parts = std::min(CeilDiv(tiles, static_cast<int>(max_tiles)),
                                 static_cast<int>(4 * std::sqrt(tiles)));
      Split(items, i, begin / tile * tile, CeilDiv(tiles, parts) * tile);
    }
  }
  if (items.size() > whole) Sort(items);
}

void AttentionPlanner::Split(std::vector<AttentionItem>& items, size_t index, int origin,
                             int keys) {
  const AttentionItem whole = items[index];
  const int parts = CeilDiv(whole.keys.end - origin, keys);
  const int part_rows = whole.rows * options_.kv_heads;
  if (parts == 1 || partial_rows_ + int64_t{parts} * part_rows > options_.partial_rows ||
      added_items_ + parts > kMaxAddedItems || merges_.size() + whole.rows > kMaxMerges) {
    return;
  }
  const auto first_merge = static_cast<int>(merges_.size());
  for (int row = 0; row < whole.rows; ++row) {
    merges_.push_back({.token = whole.token + (whole.head_in_group + row) / options_.group_size,
                       .head_in_group = (whole.head_in_group + row) % options_.group_size,
                       .partial = partial_rows_ + row,
                       .rows = whole.rows,
                       .parts = parts});
  }
  for (int i = 0; i < parts; ++i, partial_rows_ += part_rows) {
    AttentionItem& part = i == 0 ? items[index] : items.emplace_back(whole);
    part.keys = {std::max(whole.keys.begin, origin + i * keys),
                 std::min(whole.keys.end, origin + (i + 1) * keys)};
    part.partial = partial_rows_;
    part.first_merge = first_merge;
  }
  added_items_ += parts;
}

}  // namespace shardwell::cuda

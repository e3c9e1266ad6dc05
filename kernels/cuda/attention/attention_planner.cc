#include "kernels/cuda/attention/attention_planner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

namespace shardwell::cuda {
namespace {

// Up to four narrow strips read a context no more slowly than one wide strip that is mostly empty.
constexpr int kMaxNarrowRows = 64;

// The tiles in the longest item that is left whole, if each block's fair share is `share`. A block
// gets several parts, so that all end at about the same time; but starting a part and merging it
// count when it is short, and far more for a wide one.
int64_t LongestWhole(int64_t share, bool wide) {
  return wide ? std::max<int64_t>({share / 3, std::min<int64_t>(share, 128), 8})
              : std::max(share / 4, std::min<int64_t>(share, 8));
}

}  // namespace

int AttentionPlanner::MaxItems(const BatchLimits& limits, bool wide) const {
  const int strip = StripRows(options_.padded_dim, wide);
  const int64_t rows = wide ? int64_t{limits.tokens} * options_.group
                            : int64_t{limits.sequences} * std::max(kMaxNarrowRows, options_.group);
  return static_cast<int>(rows / strip) + limits.sequences + kMaxAddedItems;
}

void AttentionPlanner::Plan(std::span<const Range> runs, bool splits) {
  for (auto& items : items_) items.clear();
  merges_.clear();
  partial_rows_ = added_items_ = 0;
  int token = 0;
  for (int sequence = 0; sequence < runs.size(); token += runs[sequence++].size()) {
    AddStrips(sequence, token, runs[sequence]);
  }
  for (const bool wide : {false, true}) {
    Sort(items_[wide ? 1 : 0]);
    if (splits) SplitLongItems(wide);
  }
}

// The short runs alone outnumber the blocks, so blocks share out work with or without splits.
std::vector<Range> AttentionPlanner::TestRuns() const {
  constexpr int kLongContext = 2 * kSplitKeys + 70;
  constexpr int kVariations = 29;
  const int wide_tokens = std::max(kMaxNarrowRows / options_.group + 1, 2);
  const int narrow_runs = options_.blocks[0] / options_.heads + 1;
  const int wide_runs = options_.blocks[1] / options_.heads + 1;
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
  const int group = options_.group;
  const int rows = run.size() * group;
  const bool wide = run.size() > 1 && rows > kMaxNarrowRows;
  const int strip = StripRows(options_.padded_dim, wide);
  for (int row = 0; row < rows; row += strip) {
    const int count = std::min(strip, rows - row);
    const int position = run.begin + row / group;
    items_[wide ? 1 : 0].push_back(
        {.sequence = sequence,
         .token = first_token + row / group,
         .position = position,
         .head = row % group,
         .rows = count,
         .keys = {std::max(options_.first_key, position + 1 - options_.window),
                  run.begin + (row + count - 1) / group + 1},
         .partial = -1});
  }
}

// An item is long if the GPU would wait for it. Where it is cut decides the bits, so a
// deterministic plan may choose only whether to cut it.
void AttentionPlanner::SplitLongItems(bool wide) {
  std::vector<AttentionItem>& items = items_[wide ? 1 : 0];
  const int tile = TileKeys(options_.padded_dim);
  int64_t total = 0;
  for (const AttentionItem& item : items) total += TilesOf(item);
  const int64_t longest =
      LongestWhole(CeilDiv<int64_t>(total * options_.heads, options_.blocks[wide ? 1 : 0]), wide);

  const size_t whole = items.size();
  for (size_t i = 0; i < whole && TilesOf(items[i]) > longest; ++i) {
    const int begin = items[i].keys.begin;
    if (options_.deterministic) {
      Split(items, i, begin / kSplitKeys * kSplitKeys, kSplitKeys);
    } else {
      // A row's parts are folded one after another, so very many would take longer than they save.
      const int tiles = TilesOf(items[i]);
      const int parts = std::min(CeilDiv(tiles, static_cast<int>(longest)),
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
  const int part_rows = whole.rows * options_.heads;
  if (parts == 1 || partial_rows_ + int64_t{parts} * part_rows > options_.partial_rows ||
      added_items_ + parts > kMaxAddedItems || merges_.size() + whole.rows > kMaxMerges) {
    return;
  }
  for (int row = 0; row < whole.rows; ++row) {
    merges_.push_back({.token = whole.token + (whole.head + row) / options_.group,
                       .head = (whole.head + row) % options_.group,
                       .partial = partial_rows_ + row,
                       .rows = whole.rows,
                       .parts = parts});
  }
  for (int i = 0; i < parts; ++i, partial_rows_ += part_rows) {
    AttentionItem& part = i == 0 ? items[index] : items.emplace_back(whole);
    part.keys = {std::max(whole.keys.begin, origin + i * keys),
                 std::min(whole.keys.end, origin + (i + 1) * keys)};
    part.partial = partial_rows_;
  }
  added_items_ += parts;
}

}  // namespace shardwell::cuda

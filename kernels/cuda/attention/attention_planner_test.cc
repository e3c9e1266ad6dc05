// Tests the planner on GPUs and batches far larger than the emulator could run.
#include "kernels/cuda/attention/attention_planner.h"

#include <map>
#include <random>
#include <tuple>

#include "base/testing/testing.h"

namespace shardwell::cuda {
namespace {

// These are the options for Llama-3.1-8B on an H100.
constexpr AttentionPlanner::Options kH100{.kv_heads = 8,
                                          .group_size = 4,
                                          .padded_dim = 128,
                                          .blocks = {396, 264},
                                          .partial_rows = 262144};

struct Strip {
  AttentionItem first;                 // The part with the earliest keys.
  std::map<int, AttentionItem> parts;  // The map's key is the part's first position.
};

// Groups a plan's items into strips, indexed by the token and the query head of their first row.
std::map<std::pair<int, int>, Strip> StripsOf(const AttentionPlanner& planner) {
  std::map<std::pair<int, int>, Strip> strips;
  for (const bool wide : {false, true}) {
    for (const AttentionItem& item : planner.items(wide)) {
      Strip& strip = strips[{item.token, item.head_in_group}];
      EXPECT_TRUE(strip.parts.emplace(item.keys.begin, item).second);
      strip.first = strip.parts.begin()->second;
    }
  }
  return strips;
}

// Checks that a strip's parts cover its keys exactly once, and are split only where that is
// allowed. Returns the rows of Partials that they use.
Range CheckParts(const AttentionPlanner::Options& options, const Strip& strip) {
  const AttentionItem& first = strip.first;
  const int edge = options.deterministic ? kSplitKeys : TileKeys(options.padded_dim);
  int key = std::max(0, first.position + 1 - options.window);
  int partial = first.partial;
  for (const auto& [begin, part] : strip.parts) {
    EXPECT_TRUE(begin == key && part.keys.size() > 0 &&
                (begin == first.keys.begin || begin % edge == 0));
    EXPECT_EQ(part.partial, strip.parts.size() > 1 ? partial : -1);
    if (options.deterministic && part.partial >= 0) {
      EXPECT_EQ(begin / kSplitKeys, (part.keys.end - 1) / kSplitKeys);
    }
    key = part.keys.end;
    partial += part.rows * options.kv_heads;
  }
  EXPECT_EQ(key, first.position + (first.head_in_group + first.rows - 1) / options.group_size + 1);
  return first.partial >= 0 ? Range{first.partial, partial} : Range{};
}

// Plans `runs`, and checks that every row is in one strip and that the plan fits its buffers.
void CheckPlan(const AttentionPlanner::Options& options, const std::vector<Range>& runs) {
  AttentionPlanner planner(options);
  planner.Plan(runs);
  std::vector<std::pair<int, int>> tokens;  // Each token's sequence and position.
  for (int i = 0; i < runs.size(); ++i) {
    for (int position = runs[i].begin; position < runs[i].end; ++position)
      tokens.emplace_back(i, position);
  }
  const BatchLimits limits{static_cast<int>(runs.size()), static_cast<int>(tokens.size())};
  for (const bool wide : {false, true})
    EXPECT_LE(planner.items(wide).size(), planner.MaxItems(limits, wide));
  EXPECT_LE(planner.merges().size(), AttentionPlanner::kMaxMerges);

  int row = 0;
  size_t merges = 0;
  std::map<int, int> partials = {{options.partial_rows, options.partial_rows}};
  for (const auto& [start, strip] : StripsOf(planner)) {
    ASSERT_EQ(start.first * options.group_size + start.second, row);
    EXPECT_EQ(tokens.at(start.first), std::pair(strip.first.sequence, strip.first.position));
    row += strip.first.rows;
    if (const Range used = CheckParts(options, strip); used.size() > 0) {
      partials[used.begin] = used.end;
      merges += strip.first.rows;
    }
  }
  EXPECT_EQ(row, limits.tokens * options.group_size);
  EXPECT_EQ(planner.merges().size(), merges);
  EXPECT_EQ(partials.rbegin()->first, options.partial_rows);
  for (int end = 0; const auto& [first, last] : partials) {
    EXPECT_GE(first, end);
    end = last;
  }
}

TEST(AttentionPlannerTest, EveryRowAttendsToEachOfItsKeysOnceAndThePlanFitsItsBuffers) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto any = [&](std::initializer_list<int> values) {
      return values.begin()[random() % values.size()];
    };
    AttentionPlanner::Options options = kH100;
    options.kv_heads = any({1, 8, 40});
    options.group_size = any({1, 4, 7, 71});
    options.padded_dim = any({64, 128, 256, 512});
    options.window = any({kUnbounded, kUnbounded, 1, 1000});
    options.partial_rows = any({500, 131072});
    options.deterministic = seed % 2 == 0;
    std::vector<Range> runs(any({1, 3, 60}));
    for (Range& run : runs) {
      run.begin = static_cast<int>(random() % any({1, 2000, 1 << 20}));
      run.end = run.begin + any({1, 1, 1, 5, 17, 300});
    }
    CheckPlan(options, runs);
  }
}

TEST(AttentionPlannerTest, LongDecodesFillTheGpuAndLargeBatchesAreNotSplit) {
  AttentionPlanner planner(kH100);
  planner.Plan({{{20479, 20480}}});
  EXPECT_THAT(planner.items(false).size() * kH100.kv_heads,
              testing::AllOf(testing::Gt(300), testing::Le(396)));
  planner.Plan(std::vector<Range>(256, {511, 512}));
  EXPECT_TRUE(planner.merges().empty());
  planner.Plan({{{0, 8192}}});
  EXPECT_TRUE(planner.merges().empty());
  EXPECT_EQ(planner.items(true).front().keys, (Range{0, 8192}));
  // A short turn on a long cached chat.
  planner.Plan({{{130560, 131072}}});
  EXPECT_LE(planner.items(true).front().keys.size(), 131072 / 6);
}

TEST(AttentionPlannerTest, TheSelfCheckBatchHasMoreWorkThanThreadBlocksAndIsSplit) {
  for (const auto& [kv_heads, group_size, dim] :
       {std::tuple(8, 4, 128), {1, 8, 128}, {32, 1, 128}, {3, 3, 64}, {1, 16, 512}, {1, 71, 64}}) {
    for (const bool deterministic : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << kv_heads << " heads of " << dim << ", in groups of " << group_size);
      AttentionPlanner::Options options = kH100;
      std::tie(options.kv_heads, options.group_size, options.padded_dim) =
          std::tie(kv_heads, group_size, dim);
      options.deterministic = deterministic;
      AttentionPlanner planner(options);
      for (const bool splits : {false, true}) {
        planner.Plan(planner.TestRuns(), splits);
        for (const bool wide : {false, true}) {
          const auto items = planner.items(wide);
          const auto parts =
              std::ranges::count_if(items, [](const auto& item) { return item.partial >= 0; });
          EXPECT_GT(items.size() * kv_heads, options.blocks[wide ? 1 : 0]);
          EXPECT_EQ(parts > 0, splits);
          if (splits && !wide) {
            EXPECT_GT(parts * kv_heads, options.blocks[0]);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace shardwell::cuda

// Tests FlashInfer's MLA against the reference backend, and its planner at an H100's size.
#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/cuda/hopper_testing.h"
#include "kernels/cuda/latent/mla_planner.h"
#include "kernels/latent_trial.h"

namespace shardwell::cuda {
namespace {

class HopperMlaTest : public HopperTest {
 protected:
  static LatentTrial TrialOf(int heads, int length) {
    return {.shape = {heads, MlaCall::kLatentDim, MlaCall::kRopeDim, /*scale=*/0.04F},
            .length = length};
  }
  bool UsedLibrary() { return WasChosen(*backend_, GpuFeature::kFlashInferMla); }
};

// The kernel would lose the key at position 64, or at 128, if its rows ended within that token.
TEST_F(HopperMlaTest, PrefillAndDecodeMatchWithAnyNumberOfHeads) {
  for (const auto& [heads, positions] : {std::pair(16, Range{0, 9}),
                                         {20, {61, 69}},
                                         {20, {384, 385}},
                                         {3, {250, 275}},
                                         {96, {127, 130}},
                                         {128, {256, 257}}}) {
    const LatentTrial trial = TrialOf(heads, positions.end);
    EXPECT_TRUE(Near(Dense(Unwrap(trial.Run(*backend_, positions))),
                     Dense(Unwrap(trial.Run(*reference_, positions))), 0.02F))
        << heads << " heads from " << positions.begin;
    EXPECT_TRUE(UsedLibrary());
  }
}

TEST_F(HopperMlaTest, ANaNReachesOnlyTheTokensThatSeeIt) {
  LatentTrial trial = TrialOf(/*heads=*/4, /*length=*/12);
  const Dense clean(Unwrap(trial.Run(*backend_, {0, trial.length})));
  trial.nan_position = 7;
  Dense out(Unwrap(trial.Run(*backend_, {0, trial.length})));
  EXPECT_TRUE(UsedLibrary());
  for (int row = trial.nan_position; row < trial.length; ++row) {
    EXPECT_TRUE(std::isnan(out.Row(row)[0])) << row;
    std::copy_n(clean.Row(row), out.cols, out.Row(row));
  }
  EXPECT_TRUE(Near(out, clean, 0));
}

TEST_F(HopperMlaTest, WhatItCannotComputeIsLeftToOurKernel) {
  std::vector<LatentTrial> trials(4, TrialOf(/*heads=*/2, /*length=*/20));
  trials[0].cache_dtype = DType::kFp8;
  trials[1].shape.first_key = 1;
  trials[2].shape.rope_dim = 32;
  trials[3].shape.index_heads = trials[3].shape.top_groups = trials[3].shape.index_dim = 8;
  for (const LatentTrial& trial : trials) {
    ASSERT_OK(trial.Run(*backend_, {19, 20}).status());
    EXPECT_FALSE(UsedLibrary()) << &trial - trials.data();
  }
  const auto deterministic = Open({.deterministic = true});
  ASSERT_OK(TrialOf(/*heads=*/2, /*length=*/20).Run(*deterministic, {19, 20}).status());
  EXPECT_FALSE(WasChosen(*deterministic, GpuFeature::kFlashInferMla));
}

// Checks that each token attends to its whole context once, that exactly the rows of split tokens
// are merged, and that the plan fits its buffers.
void CheckPlan(int heads, const std::vector<Range>& runs) {
  const MlaPlanner planner(heads, /*multiprocessors=*/132);
  const MlaPlan plan = planner.Plan(runs, /*splits=*/true);
  std::vector<int> missing_keys;
  for (const Range run : runs) {
    for (int position = run.begin; position < run.end; ++position)
      missing_keys.push_back(position + 1);
  }
  const auto tokens = static_cast<int>(missing_keys.size());
  EXPECT_LE(plan.items.size(), planner.MaxItems({.tokens = tokens}));
  std::vector<int> unmerged_parts(size_t{1} * tokens * heads);
  for (const MlaItem& item : plan.items) {
    EXPECT_LE(item.partial + item.tokens * heads, planner.MaxPartialRows());
    for (int i = 0; i < item.tokens; ++i) {
      const int keys = std::min(item.end_key, item.context - item.tokens + i + 1) - item.first_key;
      EXPECT_GT(keys, 0);
      missing_keys[item.first_token + i] -= keys;
    }
    for (int row = 0; row < item.tokens * heads && item.partial >= 0; ++row) {
      ++unmerged_parts[item.first_token * heads + row];
    }
  }
  for (const MlaMerge& merge : plan.merges) {
    for (int row = merge.start; row < merge.end; ++row) {
      unmerged_parts[row] -= CeilDiv(merge.partial_end - merge.partial_start - (row - merge.start),
                                     merge.partial_stride);
    }
  }
  EXPECT_EQ(std::ranges::count(missing_keys, 0), missing_keys.size());
  EXPECT_EQ(std::ranges::count(unmerged_parts, 0), unmerged_parts.size());
}

TEST(MlaPlannerTest, EveryTokenAttendsToEachOfItsKeysOnceAndThePlanFitsItsBuffers) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto any = [&](std::initializer_list<int> values) {
      return values.begin()[random() % values.size()];
    };
    std::vector<Range> runs(any({1, 3, 60, 130}));
    for (Range& run : runs) {
      run.begin = static_cast<int>(random() % any({1, 2000, 160000}));
      run.end = run.begin + any({1, 1, 1, 1, 1, 3, 70});
    }
    CheckPlan(any({1, 16, 20, 64, 96, 128}), runs);
  }
}

TEST(MlaPlannerTest, ALongDecodeFillsTheGpuUnlessSplitsAreOff) {
  const MlaPlanner planner(/*heads=*/16, /*multiprocessors=*/132);
  EXPECT_EQ(planner.Plan({{{32767, 32768}}}, /*splits=*/true).items.size(), 128);
  EXPECT_EQ(planner.Plan({{{32767, 32768}}}, /*splits=*/false).items.size(), 1);
}

}  // namespace
}  // namespace shardwell::cuda

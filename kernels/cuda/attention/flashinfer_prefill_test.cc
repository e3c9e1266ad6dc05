// Tests FlashInfer's prefill against the reference backend, and its planner at an H100's size.
#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/conformance/attention_runner.h"
#include "kernels/cuda/attention/prefill_planner.h"
#include "kernels/cuda/hopper_testing.h"

namespace shardwell::cuda {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Range kTwoGroups[] = {{0, 2}, {2, 4}};
// The reference rounds neither the queries nor the softmax's weights.
constexpr float kTolerance = 0.1F;

class HopperPrefillTest : public HopperTest {
 protected:
  // Returns a case whose sequences have `extra` more tokens than a graph takes.
  AttentionCase CaseOf(int extra, int head_dim, DType dtype = DType::kBF16, int window = 0) const {
    return AttentionCase{backend_->traits().max_graph_tokens + extra,
                         head_dim,
                         dtype,
                         CacheLayout::kKV,
                         window,
                         kTwoGroups}
        .ForBackend(*backend_);
  }
  bool UsedLibrary() { return WasChosen(*backend_, GpuFeature::kFlashInferPrefill); }
};

TEST_F(HopperPrefillTest, ItSharesAMixedBatchWithOurKernels) {
  AttentionCase c = CaseOf(150, 128);
  c.sequences = 4;
  AttentionRunner actual(*backend_, c);
  AttentionRunner expected(*reference_, c);
  for (AttentionRunner* runner : {&actual, &expected}) {
    runner->Step({{0, {0, 9}}, {2, {0, 21}}});
    runner->Step({{0, {9, 10}}, {1, {0, 64}}, {3, {0, 40}}, {2, {21, c.length}}});
  }
  EXPECT_TRUE(UsedLibrary());
  EXPECT_TRUE(Near(actual.outputs, expected.outputs, kTolerance));
}

TEST_F(HopperPrefillTest, AWindowReadsNoPageThatHasLeftIt) {
  for (const int head_dim : {128, 256}) {
    constexpr int kPast = 300;
    constexpr int kWindow = 70;
    const AttentionCase c = CaseOf(kPast + 100, head_dim, DType::kBF16, kWindow);
    AttentionRunner expected(*reference_, c);
    expected.Step({{0, {0, kPast}}});
    // Only the pages of the window are filled, and the others hold NaN.
    AttentionRunner actual(*backend_, c);
    const auto pages = std::span(expected.pages).subspan((kPast + 1 - kWindow) / kPageTokens);
    std::vector<std::byte> bytes(c.shape().Bytes(pages.size() * kPageTokens));
    ASSERT_OK(expected.pool->Export(pages, bytes.data()));
    ASSERT_OK(actual.pool->Import(pages, 0, bytes.data()));
    actual.outputs = expected.outputs;
    EXPECT_TRUE(Near(actual.Step({{0, {kPast, c.length}}}), expected.Step({{0, {kPast, c.length}}}),
                     kTolerance))
        << head_dim;
    EXPECT_TRUE(UsedLibrary());
  }
}

TEST_F(HopperPrefillTest, AnFp8PoolIsStagedWithEachHeadsScales) {
  for (const int window : {0, 20}) {
    AttentionCase c = CaseOf(70, 128, DType::kFp8, window);
    c.sequences = 2;
    const std::vector<SequenceChunk> step = {{1, {40, c.length}}, {0, {0, 64}}};
    AttentionRunner actual(*backend_, c);
    actual.Step({{1, {0, 40}}});
    actual.Step(step);
    EXPECT_TRUE(UsedLibrary());
    // The reference reads the same pool, since a number that rounds the other way would differ
    // much.
    AttentionRunner expected(*reference_, c);
    ASSERT_OK(expected.pool->Import(expected.pages, 0, actual.ExportAll().data()));
    expected.Step({{1, {0, 40}}}, /*first_written=*/c.length);
    EXPECT_TRUE(Near(actual.outputs, expected.Step(step, /*first_written=*/c.length), kTolerance));
  }
}

TEST_F(HopperPrefillTest, ANaNReachesOnlyTheRowsThatSeeIt) {
  constexpr int kBroken = 19;
  constexpr int kWindow = 30;
  for (const DType dtype : {DType::kBF16, DType::kFp8}) {
    const AttentionCase c = CaseOf(30, 128, dtype, kWindow);
    const Dense clean = AttentionRunner(*backend_, c).RunInChunks({});
    AttentionRunner poisoned(*backend_, c);
    poisoned.inputs.Row(kBroken)[poisoned.inputs.cols - 1] = NAN;
    Dense out = poisoned.RunInChunks({});
    EXPECT_TRUE(UsedLibrary());
    for (int row = kBroken; row < kBroken + kWindow; ++row) {
      EXPECT_TRUE(std::isnan(out.Row(row)[out.cols - 1])) << DTypeName(dtype) << " " << row;
      std::copy_n(clean.Row(row), out.cols, out.Row(row));
    }
    EXPECT_TRUE(Near(out, clean, 0));
  }
}

TEST_F(HopperPrefillTest, WhatItCannotComputeIsLeftToOurKernels) {
  const AttentionCase usual = CaseOf(30, 128);
  std::vector<AttentionCase> cases(4, usual);
  cases[0].groups = kSmallGroups;
  cases[1].layout = CacheLayout::kK;
  cases[2].has_sinks = true;
  cases[3].first_key = 1;
  cases.push_back(CaseOf(30, 96));
  for (const AttentionCase& c : cases) {
    AttentionRunner(*backend_, c).RunInChunks({});
    EXPECT_FALSE(UsedLibrary()) << &c - cases.data();
  }
  for (const CudaOptions& options : {CudaOptions{.deterministic = true}, {.features = {}}}) {
    const auto backend = Open(options);
    AttentionRunner(*backend, usual).RunInChunks({});
    EXPECT_FALSE(WasChosen(*backend, GpuFeature::kFlashInferPrefill));
  }
}

// This is for Llama-3.1-8B on an H100.
constexpr PrefillPlanner kH100{.query_heads = 32, .blocks = 132, .min_pass_tokens = 513};

TEST(PrefillPlannerTest, AChunkOfALongPromptIsCoveredOnceAndDealtEvenly) {
  const std::vector<Range> runs = {{5000, 5001}, {8192, 16383}};
  const PrefillPlan plan = kH100.Plan(runs);
  EXPECT_THAT(plan.sequences, ElementsAre(1));
  EXPECT_LE(plan.items.size(), kH100.MaxItems({.sequences = 2, .tokens = 8192}));
  std::map<std::pair<int, int>, int> tokens_from;
  for (const PrefillItem& item : plan.items)
    tokens_from[{item.head, item.first_token}] += item.tokens;
  for (int head = 0; head < kH100.query_heads; ++head) {
    int token = 1;
    while (tokens_from.contains({head, token})) token += tokens_from[{head, token}];
    EXPECT_EQ(token, 8192);
  }
  std::vector<int64_t> loads(kH100.blocks);
  for (int block = 0; block < kH100.blocks; ++block) {
    for (int i = plan.work_indptr[block]; i < plan.work_indptr[block + 1]; ++i) {
      loads[block] += plan.items[i].cost();
    }
  }
  EXPECT_LT(std::ranges::max(loads), std::ranges::min(loads) * 11 / 10);
}

TEST(PrefillPlannerTest, SmallPassesAndFewTokensOnALongContextAreLeftToOurKernel) {
  EXPECT_THAT(kH100.Plan({{{0, 512}}}).sequences, IsEmpty());
  EXPECT_THAT(kH100.Plan({{{0, 513}}}).sequences, ElementsAre(0));
  EXPECT_THAT(kH100.Plan({{{0, 500}, {100000, 100128}}}).sequences, IsEmpty());
  EXPECT_THAT(kH100.Plan(kH100.TestRuns()).sequences, ElementsAre(0, 1));
}

TEST(PrefillPlannerTest, ARunWhosePagesCannotBeStagedIsLeftToOurKernel) {
  PrefillPlanner planner = kH100;
  planner.max_staged_pages = 100;
  const PrefillPlan plan = planner.Plan({{{0, 800}, {700, 801}, {0, 800}}});
  EXPECT_THAT(plan.sequences, ElementsAre(0, 2));
  EXPECT_EQ(plan.staged_pages.size(), 100);
}

}  // namespace
}  // namespace shardwell::cuda

// Conformance tests of attention and of the KV pool.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>

#include "base/fp8.h"
#include "kernels/conformance/attention_runner.h"
#include "kernels/conformance/conformance.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {
namespace {

std::set<int> CutsEvery(int step, Range range) {
  std::set<int> cuts;
  for (int cut = range.begin; cut < range.end; cut += step) cuts.insert(cut);
  return cuts;
}

// Returns cuts that make steps of a single token on each side of the edges of pages, tiles and
// splits, and at the end of the sequence.
std::set<int> CutsAroundEdges(int length) {
  std::set<int> cuts;
  for (int edge : {1, 16, 32, 64, 256, 512, 1024, length})
    cuts.merge(CutsEvery(1, {edge - 2, edge + 2}));
  return cuts;
}

// Returns how far a result may be from the reference's. A key that rounds the other way when it is
// stored in 16 bits moves a score. With 16-bit activations, the queries and the attention weights
// are rounded too.
float Tolerance(const AttentionCase& c) {
  if (c.activation_dtype != DType::kF32) return 24 * RelativeRoundingError(c.activation_dtype);
  return SizeOf(c.dtype) == 2 ? 2e-2F : 1e-4F;
}

// Returns the reference's results for a case of one sequence, which `tested` has run. An FP8 number
// that rounds the other way would need a tolerance that hides faults. So the pools are compared
// first, and the reference then attends to the tested backend's.
Dense ExpectedOutputs(Backend& reference, const AttentionCase& c, const AttentionRunner& tested) {
  AttentionRunner runner(reference, c);
  runner.RunInChunks({});
  if (c.dtype != DType::kFp8) return runner.outputs;
  const std::vector<std::byte> actual = tested.ExportAll();
  const std::vector<std::byte> expected = runner.ExportAll();
  int differences = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    differences += actual[i] != expected[i] ? 1 : 0;
    EXPECT_LE(std::abs(static_cast<int>(actual[i]) - static_cast<int>(expected[i])), 1) << i;
    if (differences > 10) break;
  }
  EXPECT_LE(differences, 10);
  EXPECT_OK(runner.pool->Import(runner.pages, 0, actual.data()));
  return runner.Step({{0, {c.first_key, c.length}}}, /*first_written=*/c.length);
}

// Checks that each case matches the reference, and that a deterministic backend gives the same bits
// however the sequence is cut into steps.
void CheckAttention(const BackendConfig& config, Backend& reference, Backend& backend,
                    Backend& second_backend, std::initializer_list<AttentionCase> cases,
                    float min_tolerance = 0) {
  for (const AttentionCase& given : cases) {
    const AttentionCase c = given.ForBackend(backend);
    SCOPED_TRACE(testing::Message() << "length " << c.length << ", head " << c.head_dim);
    AttentionRunner in_one_step(second_backend, c);
    const Dense unchunked = in_one_step.RunInChunks({});
    const Dense expected = ExpectedOutputs(reference, c, in_one_step);
    EXPECT_TRUE(Near(unchunked, expected, std::max(Tolerance(c), min_tolerance)));
    // These cuts make long chunks, and then steps of a few tokens, as when drafts are verified.
    std::set<int> speculative_cuts = CutsEvery(97, {0, c.length});
    speculative_cuts.merge(CutsEvery(5, {c.length - 30, c.length}));
    std::vector<std::set<int>> chunkings = {CutsAroundEdges(c.length), speculative_cuts};
    // So many small steps would take the emulator too long.
    for (int step : {1, 2, 16}) {
      if (!backend.traits().has_device_memory) chunkings.push_back(CutsEvery(step, {0, c.length}));
    }
    for (const std::set<int>& cuts : chunkings) {
      const Dense chunked = AttentionRunner(backend, c).RunInChunks(cuts);
      EXPECT_TRUE(config.deterministic ? Near(chunked, unchunked, 0)
                                       : Near(chunked, expected, Tolerance(c)))
          << cuts.size() << " cuts";
    }
  }
}

TEST_P(Conformance, AttentionMatchesAndARowKeepsItsBitsInAnyChunk) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{15, 8},
                  {16, 24, DType::kF16},
                  {150, 20, DType::kF32, CacheLayout::kKV, 3},
                  {200, 64, DType::kF16, CacheLayout::kK},
                  {9, 16, DType::kF32, CacheLayout::kKV, 0, kOneLargeGroup}});
}

TEST_P(Conformance, ASinkCountsOnceHoweverTheContextIsSplit) {
  static constexpr Range kGroups[] = {{0, 4}, {4, 6}};
  CheckAttention(
      GetParam(), *reference_, *backend_, *second_backend_,
      {{.length = 530, .head_dim = 16, .groups = kGroups, .has_sinks = true},
       {.length = 40, .head_dim = 64, .window = 9, .groups = kGroups, .has_sinks = true}});
}

TEST_P(Conformance, AttentionTakesEveryHeadSize) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{17, 80, DType::kBF16},
                  {40, 128, DType::kF32, CacheLayout::kKV, 1},
                  {140, 128, DType::kBF16, CacheLayout::kKV, 0, kSmallGroups},
                  {90, 256, DType::kF16, CacheLayout::kKV, 50, kSmallGroups},
                  {60, 512, DType::kBF16, CacheLayout::kK, 0, kSmallGroups}});
}

TEST_P(Conformance, AttentionRotatesPartOfAHeadAndSkipsTheFirstKey) {
  constexpr DType kF32 = DType::kF32;
  CheckAttention(
      GetParam(), *reference_, *backend_, *second_backend_,
      {{40, 128, kF32, CacheLayout::kKV, 0, kSmallGroups, 1, {32, 32}},
       {40, 20, kF32, CacheLayout::kKV, 0, kSmallGroups, 1, {5, 5}, /*norms_values=*/true},
       {70, 512, DType::kBF16, CacheLayout::kK, 0, kSmallGroups, 1, {64, 256}},
       {40, 24, kF32, CacheLayout::kK, 0, kSmallGroups, 1, {3, 12}},
       {70,
        32,
        kF32,
        CacheLayout::kKV,
        0,
        kSmallGroups,
        1,
        {16, 16},
        /*norms_values=*/false,
        /*first_key=*/1}});
}

TEST_P(Conformance, AttentionReadsAnFp8PoolOfEveryHeadSizeAndLayout) {
  constexpr DType kFp8 = DType::kFp8;
  constexpr CacheLayout kKV = CacheLayout::kKV;
  const auto one_head = std::span(kSmallGroups).first(1);
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{70, 64, kFp8},
                  {40, 10, kFp8, kKV, 3, kSmallGroups, 1, {3, 3}, /*norms_values=*/true},
                  {70, 128, kFp8, kKV, 0, kSmallGroups, 1, {32, 32}, false, /*first_key=*/1},
                  {40, 256, kFp8, kKV, 20, kSmallGroups},
                  {35, 512, kFp8, CacheLayout::kK, 0, kSmallGroups, 1, {64, 256}},
                  {40, 24, kFp8, CacheLayout::kK, 0, kSmallGroups},
                  {530, 16, kFp8, kKV, 0, one_head}});
}

// The only token of a context has all the weight, so the output is its value as the pool holds it.
TEST_P(Conformance, AnFp8PoolRoundsToEveryNumberAndSaturates) {
  const AttentionCase c =
      AttentionCase{1, 256, DType::kFp8, CacheLayout::kKV, 0, kSmallGroups}.ForBackend(*backend_);
  AttentionRunner runner(*backend_, c);
  Dense expected(1, runner.outputs.cols);
  for (int head = 0; head < c.groups.size(); ++head) {
    const float scale = kValueScales[head];
    float* values = runner.inputs.Row(0) + runner.inputs.cols - (2 - head) * c.head_dim;
    for (int bits = 0; bits < c.head_dim; ++bits) {
      // The places of the two NaNs are taken by numbers that are too large.
      const float number = WidenFp8(bits);
      const float too_large = bits == kFp8NaN ? 1000 : -INFINITY;
      values[bits] = scale * (std::isnan(number) ? too_large : number);
      const float held = std::isnan(number) ? std::copysign(kMaxFp8, too_large) : number;
      for (int h = c.groups[head].begin; h < c.groups[head].end; ++h) {
        expected.Row(0)[h * c.head_dim + bits] = scale * held;
      }
    }
  }
  // The absolute tolerance is for float16's subnormal numbers.
  EXPECT_TRUE(Near(runner.RunInChunks({}), expected, 1e-7F,
                   2 * RelativeRoundingError(c.activation_dtype) + 1e-6F));
}

TEST_P(Conformance, ARepeatedTokenAttendsAndWritesNothing) {
  const AttentionCase c = AttentionCase{20, 16}.ForBackend(*backend_);
  AttentionRunner sequences(*backend_, c);
  const Dense first = sequences.RunInChunks({});
  sequences.inputs.Row(15)[sequences.inputs.cols - 1] = NAN;
  EXPECT_TRUE(Near(sequences.Step({{0, {15, 20}}}, /*first_written=*/16), first,
                   GetParam().deterministic ? 0 : Tolerance(c)));
}

TEST_P(Conformance, AttentionSplitsLongContexts) {
  CheckAttention(GetParam(), *reference_, *backend_, *second_backend_,
                 {{1100, 16, DType::kBF16, CacheLayout::kKV, 0, kSmallGroups},
                  {640, 16, DType::kF32, CacheLayout::kK, 270, kSmallGroups},
                  {530, 128, DType::kF16, CacheLayout::kKV, 40, std::span(kSmallGroups).first(1)}});
}

TEST_P(Conformance, AMixedBatchGivesEachRowTheBitsThatItHasAlone) {
  const AttentionCase c =
      AttentionCase{560, 32, DType::kF16, CacheLayout::kKV, 0, kSmallGroups, 4}.ForBackend(
          *backend_);
  const Dense alone = AttentionRunner(*second_backend_, c).RunInChunks({});
  AttentionRunner mixed(*backend_, c);
  mixed.Step({{0, {0, 557}}, {1, {0, 20}}, {2, {0, 530}}});
  mixed.Step({{3, {0, 1}}, {2, {530, 531}}, {0, {557, 558}}, {1, {20, 21}}});
  mixed.Step({{0, {558, 559}}, {1, {21, 555}}, {2, {531, 536}}, {3, {1, 560}}});
  mixed.Step({{2, {536, 560}}, {1, {555, 560}}, {0, {559, 560}}});
  EXPECT_TRUE(Near(mixed.outputs, alone, GetParam().deterministic ? 0 : Tolerance(c)));
}

// Puts a NaN at `position`, into the last KV head's value and then into its key.
void CheckThatANaNReachesOnlyTheRowsThatSeeIt(Backend& backend, const AttentionCase& c,
                                              int position) {
  const Dense clean = AttentionRunner(backend, c).RunInChunks({});
  for (int tensor = 0; tensor < TensorCount(c.layout); ++tensor) {
    AttentionRunner poisoned(backend, c);
    const int column = poisoned.inputs.cols - 1 - tensor * c.shape().heads * c.head_dim;
    poisoned.inputs.Row(position)[column] = NAN;
    Dense out = poisoned.RunInChunks({21, 22});
    for (int row = position; row < (c.window > 0 ? position + c.window : c.length); ++row) {
      EXPECT_TRUE(std::isnan(out.Row(row)[out.cols - 1])) << DTypeName(c.dtype) << " " << row;
      std::copy_n(&clean.values[size_t{1} * row * out.cols], out.cols, out.Row(row));
    }
    EXPECT_TRUE(Near(out, clean, 0));
  }
}

TEST_P(Conformance, ANaNReachesOnlyTheRowsThatSeeIt) {
  for (const AttentionCase& given :
       {AttentionCase{30, 16}, AttentionCase{30, 16, DType::kF32, CacheLayout::kK, 4},
        AttentionCase{30, 16, DType::kFp8},
        AttentionCase{30, 16, DType::kFp8, CacheLayout::kK, 4}}) {
    CheckThatANaNReachesOnlyTheRowsThatSeeIt(*backend_, given.ForBackend(*backend_), 19);
  }
}

class CpuBf16Attention : public testing::Test {
 protected:
  void SetUp() override {
    if (!FastestCpuArithmetic().bf16) GTEST_SKIP() << "this is no AMD CPU with AVX512-BF16";
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend(/*threads=*/3, {.bf16 = true});
};

TEST_F(CpuBf16Attention, MatchesAndARowKeepsItsBitsInAnyChunk) {
  using enum DType;
  using enum CacheLayout;
  static constexpr Range kSixHeads[] = {{0, 4}, {4, 6}};
  // The queries and the weights are rounded as on a GPU, so the tolerance is that of a GPU.
  CheckAttention(
      {}, *MakeReferenceBackend(), *backend_, *MakeCpuBackend(1, {.bf16 = true}),
      {{70, 64, kBF16},
       {.length = 530, .head_dim = 32, .dtype = kBF16, .groups = kSixHeads, .has_sinks = true},
       {300, 96, kBF16, kKV, 37, kSmallGroups},
       {40, 128, kBF16, kKV, 1, kSmallGroups},
       {.length = 40, .head_dim = 32, .dtype = kBF16, .first_key = 1},
       {60, 512, kBF16, kK, 0, kSmallGroups, 1, {64, 256}},
       {280, 64, kFp8, kKV, 0, kSmallGroups},
       {40, 256, kFp8, kK, 20, kSmallGroups}},
      24 * RelativeRoundingError(kBF16));
}

TEST_F(CpuBf16Attention, IsTakenOnlyForHeadsThatFillWholeVectors) {
  for (const int head_dim : {64, 80}) {
    const AttentionCase c{20, head_dim, DType::kBF16};
    const Dense in_float32 = AttentionRunner(*MakeCpuBackend(1), c).RunInChunks({});
    EXPECT_EQ(AttentionRunner(*backend_, c).RunInChunks({}).values == in_float32.values,
              head_dim == 80);
  }
}

// Positions are taken in pairs, so the NaN is tried in each half of one.
TEST_F(CpuBf16Attention, ANaNReachesOnlyTheRowsThatSeeIt) {
  for (const DType dtype : {DType::kBF16, DType::kFp8}) {
    for (const int position : {18, 19}) {
      for (const int window : {0, 4}) {
        CheckThatANaNReachesOnlyTheRowsThatSeeIt(
            *backend_, {30, 32, dtype, CacheLayout::kKV, window}, position);
      }
    }
  }
}

TEST_P(Conformance, PagesMoveBetweenBackendsInTheCanonicalOrder) {
  for (const AttentionCase& given :
       {AttentionCase{49, 24}, AttentionCase{49, 12, DType::kF32, CacheLayout::kK},
        AttentionCase{49, 16, DType::kBF16}, AttentionCase{49, 32, DType::kFp8},
        AttentionCase{49, 10, DType::kFp8}, AttentionCase{49, 12, DType::kFp8, CacheLayout::kK}}) {
    const AttentionCase c = given.ForBackend(*backend_);
    AttentionRunner writer(*reference_, c);
    writer.Step({{0, {0, 48}}});
    std::vector<std::byte> exported(c.shape().Bytes(48));
    ASSERT_OK(writer.pool->Export(std::span(writer.pages).first(3), exported.data()));

    // The first page is computed, and the other two imported, one of them by way of a copy.
    AttentionRunner reader(*backend_, c);
    reader.Step({{0, {0, 16}}});
    ASSERT_OK(reader.pool->Import({{reader.pages[1], reader.pages.back()}}, 1, exported.data()));
    reader.pool->CopyPage(reader.pages.back(), reader.pages[2]);
    const Dense actual = reader.Step({{0, {48, 49}}});
    Dense expected = writer.Step({{0, {48, 49}}});
    std::fill(expected.Row(16), expected.Row(48), 0.0F);
    EXPECT_TRUE(Near(actual, expected, Tolerance(c)));

    // A transfer of more pages than a block has must also come back unchanged.
    std::ranges::rotate(writer.pages, writer.pages.begin() + 6);
    const std::vector<std::byte> all = writer.ExportAll();
    ASSERT_OK(reader.pool->Import(reader.pages, 0, all.data()));
    EXPECT_TRUE(reader.ExportAll() == all);
  }
}

TEST_P(Conformance, AKeyOnlyLayerTakesHalfThePool) {
  for (const Backend* backend : {backend_.get(), reference_.get()}) {
    EXPECT_EQ(2 * backend->PageBytes({3, 64, DType::kF16, {CacheLayout::kK}}),
              backend->PageBytes({3, 64, DType::kF16, {CacheLayout::kKV}}));
  }
}

TEST_P(Conformance, AnFp8PageTakesExactlyHalfThePool) {
  for (const int heads : {1, 2, 3, 4, 8}) {
    EXPECT_EQ(2 * backend_->PageBytes({heads, 128, DType::kFp8, {CacheLayout::kKV}}),
              backend_->PageBytes({heads, 128, DType::kF16, {CacheLayout::kKV}}));
  }
}

}  // namespace
}  // namespace shardwell

// Tests cuBLASLt's FP8 products, and CUTLASS's products for experts, against the reference backend.
#include <algorithm>
#include <cmath>
#include <vector>

#include "base/mix.h"
#include "base/status.h"
#include "kernels/conformance/products.h"
#include "kernels/cuda/hopper_testing.h"

namespace shardwell::cuda {
namespace {

constexpr int kBlock = 128;
constexpr Encoding kBlockFp8 = Encoding::Grouped(Encoding::Values::kFp8, kBlock, DType::kF32);
// The results are about 1 in size, and are rounded to bfloat16.
constexpr float kTolerance = 0.03F;
// With these tokens, RunExperts gives one expert more rows than a tile has.
constexpr int kPrefillTokens = 150;

// Returns random FP8 weights whose scales are alike for each kBlock rows, counted from -`shift`.
MatrixSource BlockScaled(const Encoding& encoding, int outputs, int inputs, int seed,
                         int shift = 0) {
  MatrixSource source = RandomSource(encoding, outputs, inputs, seed);
  source.read = [=, read = source.read](Range rows, WeightPlanes out) {
    RETURN_IF_ERROR(read(rows, out));
    auto* group_scales = static_cast<float*>(out.group_scales);
    for (int row = rows.begin; row < rows.end; ++row) {
      const int block = (row + shift) / kBlock + seed;
      out.row_scales[row - rows.begin] = 1e-4F * static_cast<float>(2 + block % 3);
      for (int group = 0; group < encoding.Groups(inputs); ++group) {
        *group_scales++ = 0.5F + 0.1F * static_cast<float>(Mix(block, group) % 8);
      }
    }
    return absl::OkStatus();
  };
  return source;
}

// Returns activations that FP8 holds exactly, with scales that vary by row and by block.
Dense ExactInFp8(int rows, int cols) {
  Dense in(rows, cols);
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < cols; ++col) {
      const int multiple = col % kBlock == 0 ? 7 : static_cast<int>(Mix(row, col) % 15) - 7;
      in.Row(row)[col] = std::ldexp(static_cast<float>(multiple), -2 - (row + col / kBlock) % 3);
    }
  }
  return in;
}

class HopperProductTest : public HopperTest {
 protected:
  static Dense Multiply(Backend& backend, const Dense& in, const MatrixSource& source, int batch) {
    return RunMatMul(backend, in, *Unwrap(backend.LoadMatrix(source)), source.outputs,
                     backend.traits().activation_dtype, batch);
  }

  // Checks a product of all rows of `in`, and returns whether cuBLASLt computed it.
  bool MatchesThroughCublas(const Dense& in, const MatrixSource& source) {
    EXPECT_TRUE(Near(Multiply(*backend_, in, source, in.rows),
                     Multiply(*reference_, in, source, in.rows), kTolerance, kTolerance))
        << source.encoding.Describe() << ", " << in.rows << " rows";
    return WasChosen(*backend_, GpuFeature::kCublasLtFp8);
  }

  // Works likewise for the experts in `held`, and CUTLASS.
  bool MatchesThroughCutlass(const Dense& in, std::span<const MatrixSource> sources,
                             Range held = {0, kExperts}) {
    EXPECT_TRUE(Near(RunExperts(*backend_, in, sources, in.rows, /*accumulate=*/false, held),
                     RunExperts(*reference_, in, sources, in.rows, /*accumulate=*/false, held),
                     kTolerance, kTolerance))
        << sources[0].encoding.Describe() << ", " << in.rows << " tokens";
    return WasChosen(*backend_, GpuFeature::kCutlassExperts);
  }
};

template <typename MakeSource>
std::vector<MatrixSource> Experts(MakeSource source_for_seed) {
  std::vector<MatrixSource> sources(kExperts);
  for (int i = 0; i < kExperts; ++i) sources[i] = source_for_seed(i);
  return sources;
}

TEST_F(HopperProductTest, Fp8WithRowScalesMatchesInAnyShapeAndWithABias) {
  MatrixSource source = RandomSource(Encoding::Fp8(), 70, 2100, 1);
  const std::vector<float> bias = Dense::Random(1, source.outputs, 2).values;
  EXPECT_TRUE(MatchesThroughCublas(ExactInFp8(17, source.inputs), source));
  source.bias = bias;
  EXPECT_TRUE(MatchesThroughCublas(ExactInFp8(24, source.inputs), source));
  EXPECT_FALSE(MatchesThroughCublas(ExactInFp8(16, source.inputs), source));
}

TEST_F(HopperProductTest, Fp8WithBlockScalesMatchesWithAnyNumberOfRows) {
  const MatrixSource source = BlockScaled(kBlockFp8, 2 * kBlock + 40, 5 * kBlock, 1);
  for (const int rows : {17, 20, 39}) {
    EXPECT_TRUE(MatchesThroughCublas(ExactInFp8(rows, source.inputs), source));
  }
}

TEST_F(HopperProductTest, Fp8WhoseScalesAreNotWholeBlocksIsLeftToOurKernel) {
  const Encoding small_groups = Encoding::Grouped(Encoding::Values::kFp8, 64, DType::kF32);
  for (const MatrixSource& source : {BlockScaled(kBlockFp8, kBlock, kBlock, 1, /*shift=*/1),
                                     BlockScaled(kBlockFp8, kBlock, kBlock + 64, 1),
                                     BlockScaled(small_groups, kBlock, kBlock, 1)}) {
    EXPECT_FALSE(MatchesThroughCublas(ExactInFp8(20, source.inputs), source));
  }
}

TEST_F(HopperProductTest, ATokensFp8ActivationsDoNotDependOnItsNeighbours) {
  for (const Encoding& encoding : {Encoding::Fp8(), kBlockFp8}) {
    const MatrixSource source = BlockScaled(encoding, 64, 2 * kBlock, 1);
    Dense in = Dense::Random(20, source.inputs, 2, 1, DType::kBF16);
    const Dense expected = Multiply(*backend_, in, source, in.rows);
    // Rounding to FP8 costs a few hundredths of a result's usual size.
    EXPECT_TRUE(Near(expected, Multiply(*reference_, in, source, in.rows), 0.15F, 0.05F));
    in.Row(0)[0] = 1e30F;
    in.Row(1)[0] = NAN;
    std::fill_n(in.Row(2), in.cols, 0);
    Dense actual = Multiply(*backend_, in, source, in.rows);
    EXPECT_TRUE(std::isnan(actual.Row(1)[0]));
    EXPECT_EQ(actual.Row(2)[0], 0);
    std::copy_n(expected.Row(0), 3 * expected.cols, actual.Row(0));
    EXPECT_TRUE(Near(actual, expected, 0));
  }
}

TEST_F(HopperProductTest, Bfloat16ExpertsMatchInPrefillAndDecodeStaysWithOurKernel) {
  const auto sources =
      Experts([](int seed) { return RandomSource(Encoding::Float(DType::kBF16), 131, 100, seed); });
  const Dense in = Dense::Random(kPrefillTokens, 100, 1, 1, DType::kBF16);
  EXPECT_TRUE(MatchesThroughCutlass(in, sources));
  EXPECT_TRUE(MatchesThroughCutlass(in, sources, /*held=*/{1, 5}));
  EXPECT_FALSE(MatchesThroughCutlass(Dense::Random(8, 100, 1, 1, DType::kBF16), sources));
}

TEST_F(HopperProductTest, Fp8ExpertsMatchIfTheirScalesAreWholeBlocks) {
  constexpr int kInputs = 3 * kBlock;
  const Dense in = ExactInFp8(kPrefillTokens, kInputs);
  for (const Encoding& encoding : {kBlockFp8, Encoding::Fp8()}) {
    const auto sources =
        Experts([&](int seed) { return BlockScaled(encoding, 2 * kBlock, kInputs, seed); });
    EXPECT_TRUE(MatchesThroughCutlass(in, sources, /*held=*/{1, 5}));
  }
  EXPECT_FALSE(MatchesThroughCutlass(
      in, Experts([](int seed) { return RandomSource(Encoding::Fp8(), kBlock, kInputs, seed); })));
}

TEST_F(HopperProductTest, ADeterministicBackendGivesTheBitsOfOurKernels) {
  const auto with_libraries = Open({.deterministic = true});
  const auto without = Open({.deterministic = true, .features = {}});
  const Dense in = Dense::Random(kPrefillTokens, kBlock, 1, 1, DType::kBF16);
  for (const Encoding& encoding : {Encoding::Float(DType::kBF16), kBlockFp8}) {
    const auto sources = Experts([&](int seed) {
      return encoding.quantized() ? BlockScaled(encoding, kBlock, kBlock, seed)
                                  : RandomSource(encoding, kBlock, kBlock, seed);
    });
    EXPECT_TRUE(Near(RunExperts(*with_libraries, in, sources, in.rows, /*accumulate=*/false),
                     RunExperts(*without, in, sources, /*batch=*/50, /*accumulate=*/false), 0));
  }
  const MatrixSource source = BlockScaled(kBlockFp8, kBlock, kBlock, 1);
  EXPECT_TRUE(Near(Multiply(*with_libraries, in, source, in.rows),
                   Multiply(*without, in, source, /*batch=*/50), 0));
}

}  // namespace
}  // namespace shardwell::cuda

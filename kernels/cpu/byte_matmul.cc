// Matrix products with int4 and FP4 weights, whose inputs are quantized to 8-bit integers. The
// instructions multiply four unsigned bytes by four signed ones in each lane. The weights are the
// unsigned ones, so each has an *offset* added, whose products a sum takes off again as it starts.
// The file uses the words of matmul_tile-inl.h.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <vector>

#include "absl/log/log.h"
#include "kernels/cpu/rounded_matmul.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/byte_matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

bool TargetHasByteProducts() { return HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX2; }

#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX2

namespace {

constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::Repartition<int16_t, Floats> kShorts;
constexpr hn::Repartition<uint8_t, Floats> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

constexpr int kLargestInput = 127;

// How the 16 values of a 4-bit type become unsigned bytes.
struct Codes {
  // The byte for each value, four times over, so that a lookup ignores all but the low four bits.
  std::array<uint8_t, 64> bytes;
  // A weight is (its byte - offset) * unit. A zero point takes the place of the offset.
  int offset;
  float unit;
};

constexpr Codes kInt4Codes = [] {
  Codes codes{.offset = kInt4Middle, .unit = 1};
  for (size_t i = 0; i < codes.bytes.size(); ++i) codes.bytes[i] = i % 16;
  return codes;
}();

constexpr Codes kFp4Codes = [] {
  Codes codes{.offset = 12, .unit = 0.5};
  for (size_t i = 0; i < codes.bytes.size(); ++i) {
    const int halves = static_cast<int>(2 * kFp4Magnitudes[i % 8]);
    codes.bytes[i] = codes.offset + ((i & 8) == 0 ? halves : -halves);
  }
  return codes;
}();

const Codes& CodesOf(const Encoding& encoding) {
  return encoding.values == Encoding::Values::kInt4 ? kInt4Codes : kFp4Codes;
}

// The form of a sum depends on the instruction set (see AddQuadProducts), so each defines these:
//
//   kByteTileRows   The most rows in a tile.
//   LookUp          Returns the bytes for the low and the high nibbles of a vector of weights.
//   PackSum         Adds up terms that lie in the order of the inputs, into one lane of a sum.
//   LoadZeroPoints  Returns one panel's zero points for a group.
//   Times           Multiplies sums that fit in 16 bits by such zero points.
//   Total           Returns the values of sums.
#if HWY_TARGET == HWY_AVX3_DL

// The outputs stay in registers beside the sums, which measured a fifth faster than twice the rows
// with their outputs in memory.
constexpr int kByteTileRows = kTileRows / 2;

HWY_INLINE StepWeights<Bytes> LookUp(Bytes table, const std::byte* weights) {
  const __m512i both = _mm512_load_si512(weights);
  return {Bytes{_mm512_permutexvar_epi8(both, table.raw)},
          Bytes{_mm512_permutexvar_epi8(_mm512_srli_epi16(both, 4), table.raw)}};
}

HWY_INLINE int32_t PackSum(Ints terms) { return hn::ReduceSum(kInts, terms); }

HWY_INLINE StepWeights<Ints> LoadZeroPoints(const std::byte* zero_points) {
  const Ints both = hn::PromoteTo(kInts, hn::Load(hn::Rebind<uint16_t, Floats>(),
                                                  reinterpret_cast<const uint16_t*>(zero_points)));
  return {hn::And(both, hn::Set(kInts, 15)), hn::ShiftRight<12>(both)};
}

HWY_INLINE Ints Times(Ints sums, Ints zero_points) {
  return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sums),
                                 hn::BitCast(kShorts, zero_points));
}

HWY_INLINE Vec Total(Ints sums) { return AsFloats(sums); }

#else

// These rows' sums leave registers for the weights, an input and a product, but not the outputs.
constexpr int kByteTileRows = 4;

// A half of a sum may wrap around on the way, but its result fits: it has half of a k-step's
// inputs, and no weight is further than 15 from its offset.
static_assert(kMaxByteStepInputs / 2 * kLargestInput * 15 <= std::numeric_limits<int16_t>::max());

HWY_INLINE StepWeights<Bytes> LookUp(Bytes table, const std::byte* weights) {
  const Bytes both = hn::Load(kBytes, reinterpret_cast<const uint8_t*>(weights));
  return {hn::TableLookupBytes(table, hn::And(both, hn::Set(kBytes, 15))),
          hn::TableLookupBytes(table, hn::ShiftRight<4>(both))};
}

// The lower half of a sum takes the first two inputs of each quad, and the upper half the others.
HWY_INLINE int32_t PackSum(Ints terms) {
  const auto is_upper = hn::TestBit(hn::Iota(kInts, 0), hn::Set(kInts, 2));
  const int32_t lower = hn::ReduceSum(kInts, hn::IfThenZeroElse(is_upper, terms));
  const int32_t upper = hn::ReduceSum(kInts, hn::IfThenElseZero(is_upper, terms));
  return (upper << 16) | (lower & 0xFFFF);
}

HWY_INLINE StepWeights<Ints> LoadZeroPoints(const std::byte* zero_points) {
  const auto [low, high] = LoadNibbles(zero_points);
  return {hn::BitCast(kInts, low), hn::BitCast(kInts, high)};
}

HWY_INLINE Ints Times(Ints sums, Ints zero_points) {
  return hn::BitCast(kInts, hn::Mul(hn::BitCast(kShorts, sums), hn::BitCast(kShorts, zero_points)));
}

HWY_INLINE Vec Total(Ints sums) {
  return AsFloats(hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sums), hn::Set(kShorts, 1)));
}

#endif

// One token's inputs for one k-step, which share a scale and lie within one group of weights.
template <int kInputs>
struct __attribute__((may_alias)) Block {
  // Quantizes `size` inputs, and pads them with zeros. The scale is NaN if one is not finite.
  HWY_INLINE void Quantize(const float* in, int size, int offset, float unit) {
    const float largest = LargestMagnitudeOrNaN(in, size);
    scale = largest * (unit / kLargestInput);
    const Vec inverse = hn::Set(kFloats, kLargestInput / largest);
    Ints sum = hn::Zero(kInts);
    HWY_UNROLL(4)
    for (int at = 0; at < kInputs; at += kLanes) {
      const Vec values = hn::LoadN(kFloats, in + at, std::max(0, size - at));
      const Ints rounded = hn::NearestInt(hn::Mul(values, inverse));
      const hn::Rebind<int8_t, Floats> bytes;
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<int8_t*>(quads) + at);
      sum = hn::Add(sum, rounded);
    }
    start = PackSum(hn::Mul(sum, hn::Set(kInts, -offset)));
  }

  int32_t quads[kInputs / 4];
  float scale;    // It includes the unit of the weights.
  int32_t start;  // Minus the offset times the sum of the inputs, in the form of a sum.
};

// Returns one panel's scales for a group, as two vectors.
HWY_INLINE StepWeights<Vec> LoadScales(DType dtype, const std::byte* scales) {
  StepWeights<Vec> both;
  WithType(dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    const T* from = reinterpret_cast<const T*>(scales);
    both = {LoadAsFloats(from), LoadAsFloats(from + kLanes)};
  });
  return both;
}

// The Kernel for Packing::kByteQuads. Each k-step's exact sum is multiplied by the inputs' scale
// and the weights', and added to the output, in order.
template <int kInputs>
struct ByteKernel {
  using Input = Block<kInputs>;
  static constexpr size_t kQuads = kInputs / 4;
  static constexpr size_t kStepBytes = kQuads * 2 * kPanelWidth;
  static constexpr bool kQuantized = true;
  static constexpr int kMaxRows = kByteTileRows;

  // Adds one k-step of kRows rows times one panel to `totals`. `zero_points` may be null.
  template <int kRows>
  static HWY_INLINE void AddStep(const Operands<Input>& step, Bytes table,
                                 const std::byte* zero_points, StepWeights<Vec> scales,
                                 Vec (&totals)[kRows][2]) {
    const Input* in = step.in.data;
    Ints sums[kRows][2];
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Set(kInts, in[r].start);
    if (zero_points != nullptr) {
      const auto [low, high] = LoadZeroPoints(zero_points);
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        const Ints start = sums[r][0];
        sums[r][0] = Times(start, low);
        sums[r][1] = Times(start, high);
      }
    }
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < kQuads; ++quad) {
      const size_t offset = quad * (kStepBytes / kQuads);
      if (offset % kCacheLineBytes == 0) {
        PrefetchToL2(step.prefetch + quad * (step.prefetch_step / kQuads));
      }
      const auto [low, high] = LookUp(table, step.weights + offset);
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        const Ints inputs = hn::Set(kInts, in[r].quads[quad]);
        sums[r][0] = AddQuadProducts(low, inputs, sums[r][0]);
        sums[r][1] = AddQuadProducts(high, inputs, sums[r][1]);
      }
    }
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) {
      const Vec scale = hn::Set(kFloats, in[r].scale);
      totals[r][0] = hn::MulAdd(hn::Mul(Total(sums[r][0]), scale), scales.low, totals[r][0]);
      totals[r][1] = hn::MulAdd(hn::Mul(Total(sums[r][1]), scale), scales.high, totals[r][1]);
    }
  }

  template <int kRows>
  static HWY_NOINLINE void MultiplyTile(const Tile<ByteKernel>& tile) {
    const PackedMatrix& matrix = *tile.matrix;
    const Encoding encoding = matrix.encoding;
    const Bytes table = hn::LoadU(kBytes, CodesOf(encoding).bytes.data());
    const int group_shift = std::countr_zero<unsigned>(encoding.group_size / kInputs);
    const std::byte* panel = tile.weights - tile.steps.begin * kStepBytes;
    const std::byte* group_scales = panel + matrix.GroupScalesOffset();
    const std::byte* zero_points = panel + matrix.ZeroPointsOffset();
    const size_t scale_bytes = kPanelWidth * SizeOf(encoding.scale_dtype);
    const float* row_scales = &matrix.row_scales[tile.first_panel * size_t{kPanelWidth}];
    Vec totals[kRows][2];
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) {
      hwy::Prefetch(tile.out + r * tile.out_stride);
      totals[r][0] = hn::LoadU(kFloats, tile.start + r * tile.start_stride);
      totals[r][1] = hn::LoadU(kFloats, tile.start + r * tile.start_stride + kLanes);
    }
    Operands<Input> next = tile;
    for (int step = tile.steps.begin; step < tile.steps.end; ++step) {
      const size_t group = step >> group_shift;
      const std::byte* scales = group_scales + group * scale_bytes;
      const std::byte* zeros =
          encoding.has_zero_points ? zero_points + group * kPanelWidth : nullptr;
      // These prefetch later inputs, and the next panel's scales and zero points.
      hwy::Prefetch(next.in.data + 4 * next.in.step_stride);
      PrefetchToL2(scales + next.panel_stride);
      if (zeros != nullptr) PrefetchToL2(zeros + next.panel_stride);
      const auto [low, high] = LoadScales(encoding.scale_dtype, scales);
      AddStep<kRows>(next, table, zeros,
                     {hn::Mul(low, hn::LoadU(kFloats, row_scales)),
                      hn::Mul(high, hn::LoadU(kFloats, row_scales + kLanes))},
                     totals);
      next.in.data += next.in.step_stride;
      next.weights += kStepBytes;
      next.prefetch += next.prefetch_step;
    }
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) {
      hn::StoreU(totals[r][0], kFloats, tile.out + r * tile.out_stride);
      hn::StoreU(totals[r][1], kFloats, tile.out + r * tile.out_stride + kLanes);
    }
  }
};

// The inputs are laid out as [k-step][row], so that one pointer reaches all the rows of a tile.
template <int kInputs>
void MultiplyInBlocks(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                      std::vector<int32_t>& words) {
  const Codes& codes = CodesOf(matrix.encoding);
  const int offset = matrix.encoding.has_zero_points ? 1 : codes.offset;
  // An odd stride spreads a tile's k-steps over the sets of the cache.
  const size_t step_stride = in.rows | 1;
  const size_t bytes = matrix.steps() * step_stride * sizeof(Block<kInputs>);
  words.resize(std::max(words.size(), bytes / sizeof(int32_t)));
  auto* blocks = reinterpret_cast<Block<kInputs>*>(words.data());
  // Each task takes some columns of all rows, so that threads write to different cache lines.
  constexpr int kTaskInputs = 8192;
  constexpr int kMinTaskCols = 256;
  const int task_cols = RoundUp(CeilDiv(kTaskInputs, std::max(1, in.rows)), kMinTaskCols);
  pool.Run(CeilDiv(in.cols, task_cols), [&](int task, int /*thread*/) HWY_ATTR {
    const int end = std::min(in.cols, (task + 1) * task_cols);
    for (int row = 0; row < in.rows; ++row) {
      for (int at = task * task_cols; at < end; at += kInputs) {
        blocks[at / kInputs * step_stride + row].Quantize(
            in.Row(row) + at, std::min(kInputs, end - at), offset, codes.unit);
      }
    }
  });
  MultiplyWith<ByteKernel<kInputs>>({.data = blocks, .stride = 1, .step_stride = step_stride},
                                    matrix, out, pool);
}

}  // namespace

void MultiplyBytes(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                   RoundedInputs& scratch) {
  if (matrix.step_inputs() == kMaxByteStepInputs) {
    MultiplyInBlocks<kMaxByteStepInputs>(in, matrix, out, pool, scratch.words);
  } else {
    MultiplyInBlocks<kMinGroupSize>(in, matrix, out, pool, scratch.words);
  }
}

#else

void MultiplyBytes(View /*in*/, const PackedMatrix& /*matrix*/, View /*out*/, ThreadPool& /*pool*/,
                   RoundedInputs& /*scratch*/) {
  LOG(FATAL) << "this CPU has no products of bytes";
}

#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(TargetHasByteProducts);
HWY_EXPORT(MultiplyBytes);

bool HasByteProducts() { return HWY_DYNAMIC_DISPATCH(TargetHasByteProducts)(); }

void ByteMatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyBytes)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif

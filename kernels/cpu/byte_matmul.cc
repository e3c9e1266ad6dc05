// Matrix products with int4 and FP4 weights, whose inputs are quantized to 8-bit integers. VNNI's
// instruction multiplies four unsigned bytes by four signed ones in each lane. The weights are the
// unsigned ones, so each has an *offset* added, whose products a sum takes off again as it starts.
// The file uses the words of matmul_tile-inl.h.
#include <algorithm>
#include <array>
#include <bit>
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

bool TargetHasVnni() { return HWY_TARGET == HWY_AVX3_DL; }

#if HWY_TARGET == HWY_AVX3_DL

namespace {

constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::Repartition<uint8_t, Floats> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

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

// One token's inputs for one k-step, which share a scale and lie within one group of weights.
template <int kInputs>
struct __attribute__((may_alias)) Block {
  // Quantizes `size` inputs, and pads them with zeros. The scale is NaN if one is not finite.
  HWY_INLINE void Quantize(const float* in, int size, int offset, float unit) {
    constexpr float kLargestInput = 127;
    const float largest = LargestMagnitudeOrNaN(in, size);
    scale = largest * (unit / kLargestInput);
    const Vec inverse = hn::Set(kFloats, kLargestInput / largest);
    Ints sum = hn::Zero(kInts);
    HWY_UNROLL(2)
    for (int at = 0; at < kInputs; at += kLanes) {
      const Vec values = hn::LoadN(kFloats, in + at, std::max(0, size - at));
      const Ints rounded = hn::NearestInt(hn::Mul(values, inverse));
      const hn::Rebind<int8_t, Floats> bytes;
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<int8_t*>(quads) + at);
      sum = hn::Add(sum, rounded);
    }
    start = hn::ReduceSum(kInts, hn::Mul(sum, hn::Set(kInts, -offset)));
  }

  int32_t quads[kInputs / 4];
  float scale;    // It includes the unit of the weights.
  int32_t start;  // Minus the offset times the sum of the inputs.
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

// Returns one panel's zero points for a group, likewise.
HWY_INLINE StepWeights<Ints> LoadZeroPoints(const std::byte* zero_points) {
  const Ints both = hn::PromoteTo(kInts, hn::Load(hn::Rebind<uint16_t, Floats>(),
                                                  reinterpret_cast<const uint16_t*>(zero_points)));
  return {hn::And(both, hn::Set(kInts, 15)), hn::ShiftRight<12>(both)};
}

// The Kernel for Packing::kByteQuads. Each k-step's exact sum is multiplied by the inputs' scale
// and the weights', and added to the output, in order.
template <int kInputs>
struct ByteKernel {
  using Input = Block<kInputs>;
  static constexpr size_t kQuads = kInputs / 4;
  static constexpr size_t kStepBytes = kQuads * 2 * kPanelWidth;
  static constexpr bool kQuantized = true;
  // The outputs stay in registers beside the sums, which measured a fifth faster than twice the
  // rows with their outputs in memory.
  static constexpr int kMaxRows = kTileRows / 2;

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
      // Both factors fit in 16 bits, and the zero points' upper halves are 0.
      const hn::Repartition<int16_t, Floats> shorts;
      const auto [low, high] = LoadZeroPoints(zero_points);
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        const auto start = hn::BitCast(shorts, sums[r][0]);
        sums[r][0] = hn::WidenMulPairwiseAdd(kInts, start, hn::BitCast(shorts, low));
        sums[r][1] = hn::WidenMulPairwiseAdd(kInts, start, hn::BitCast(shorts, high));
      }
    }
    HWY_UNROLL(8)
    for (size_t quad = 0; quad < kQuads; ++quad) {
      PrefetchToL2(step.prefetch + quad * (step.prefetch_step / kQuads));
      const __m512i both = _mm512_load_si512(step.weights + quad * (kStepBytes / kQuads));
      const Bytes low{_mm512_permutexvar_epi8(both, table.raw)};
      const Bytes high{_mm512_permutexvar_epi8(_mm512_srli_epi16(both, 4), table.raw)};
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
      totals[r][0] = hn::MulAdd(hn::Mul(AsFloats(sums[r][0]), scale), scales.low, totals[r][0]);
      totals[r][1] = hn::MulAdd(hn::Mul(AsFloats(sums[r][1]), scale), scales.high, totals[r][1]);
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
  LOG(FATAL) << "this CPU has no VNNI";
}

#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(TargetHasVnni);
HWY_EXPORT(MultiplyBytes);

bool HasVnni() { return HWY_DYNAMIC_DISPATCH(TargetHasVnni)(); }

void ByteMatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyBytes)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif

// The kernels that check other things: cuBLASLt's order of summation, and the PTX wrappers.
#include "base/mix.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/probe_params.h"

namespace shardwell::cuda {
namespace {

// Fills a matrix with values whose dot products reveal the order of summation. Column i pairs with
// its mirror image, column `cols - 1 - i`. The products of most pairs are large and cancel. One
// pair in 16 is small and does not cancel, so that a result has all its digits, and the rounding of
// the large pairs shows in the last ones.
template <typename T>
struct FillProbe : PlainKernel<FillProbeParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    for (int col = ThreadIndex(); col < p.out.cols; col += kThreads) {
      const int pair = Min(col, p.out.cols - 1 - col);
      const uint64_t bits = Mix(p.is_weights ? Mix(1, BlockIndex()) : 0, pair);
      float value = static_cast<float>(static_cast<int32_t>(bits >> 32)) * 0x1p-31F;
      if (pair % 16 != 0) {
        value *= static_cast<float>(1 << (bits % 8));
        if (p.is_weights && col != pair) value = -value;
      }
      RowOf<T>(p.out, BlockIndex())[col] = Narrow<T>(value);
    }
  }
};

// Sets `*p.differs` if any row differs from `p.expected`. Each thread block compares one row.
struct CompareRows : PlainKernel<CompareRowsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const uint32_t* row = p.rows + int64_t{BlockIndex()} * p.words;
    bool differs = false;
    for (int i = ThreadIndex(); i < p.words; i += kThreads) differs |= row[i] != p.expected[i];
    if (differs) *p.differs = 1;
  }
};

// Calls each PTX wrapper and saves its result, for ptx_test.cc to check.
template <typename T>
struct Probe {
  using Params = ProbeParams;
  static constexpr int kThreads = kLanes;
  struct Shared {
    Chunk rows[kLanes];
    Chunk even_rows[kLanes];
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    const ProbeInputs& in = *p.in;
    ProbeOutputs& out = *p.out;
    const int lane = Lane();
    CopyAsync(SharedAddress(&shared.rows[lane]), in.rows[lane], /*real=*/true);
    GroupCopies();
    CopyAsync(SharedAddress(&shared.even_rows[lane]), in.rows[lane], lane % 2 == 0);
    GroupCopies();
    AwaitCopyGroups<1>();
    SyncBlock();
    out.loaded_once[lane] = LoadOnce(reinterpret_cast<const Chunk*>(in.rows[lane])).words[3];
    LoadMatrices(out.loaded[lane], SharedAddress(&shared.rows[in.order[lane]]));
    LoadMatricesTransposed(out.transposed[lane], SharedAddress(&shared.rows[in.order[lane]]));
    AwaitCopies();
    out.zero_filled[lane] = shared.even_rows[lane].words[0];
    for (int i = 0; i < 4; ++i) out.product[lane][i] = in.c[lane][i];
    Mma<T>(out.product[lane], in.a[lane], in.b[lane][0], in.b[lane][1]);

    out.packed[lane] = Pack<T>(in.x[lane][0], in.x[lane][1]);
    const Pair unpacked = Unpack<T>(in.a[lane][0]);
    out.unpacked[lane][0] = unpacked.low;
    out.unpacked[lane][1] = unpacked.high;
    out.fma[lane] = FmaPairs<T>(in.a[lane][0], in.a[lane][1], in.a[lane][2]);
    out.scaled_up[lane] = FmaPairs<T>(lane * 0x30001, 0x78007800, 0);
    out.and_or[lane] = AndOr(in.a[lane][0], in.a[lane][1], in.a[lane][2]);
    out.shuffled[lane] = ShuffleXor(in.x[lane][0], 5);
    out.power[lane] = Exp2(LoadConstant(in.x[lane]));
    const Pair cos_sin = CosSinPi(in.x[lane][1]);
    out.cos_sin[lane][0] = cos_sin.low;
    out.cos_sin[lane][1] = cos_sin.high;
    out.leading_zeros[lane] = LeadingZeros(in.a[lane][0]);
    FenceGpu();
    AtomicAdd(&out.atomic_sum, lane);
  }
};

}  // namespace

void AddProbeKernels(KernelTable& table) {
  AddHalves<FillProbe>(table);
  Add<CompareRows>(table);
  AddHalves<Probe>(table);
}

}  // namespace shardwell::cuda

// Chooses each token's experts, sorts the choices by expert, and sums what the experts made.
#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// A lane has experts lane, lane + 32 and so on.
class ChooseExperts : public PlainKernel<ChooseExpertsParams> {
  static constexpr int kOwn = kMaxExperts / kLanes;
  static constexpr int kIndexMask = 0xFFFF;
  using Values = float[kOwn];

  static DEVICE int ExpertAt(int i) { return i * kLanes + Lane(); }

  // Orders by rank, and then by lowest index.
  static DEVICE uint64_t KeyOf(float rank, int index) {
    const uint32_t bits = BitsOf(rank);
    return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << 32 | (kIndexMask - index);
  }
  static DEVICE int IndexOf(uint64_t key) {
    return kIndexMask - static_cast<int>(key & kIndexMask);
  }

  // The best expert in `among` but `except`.
  static DEVICE int Best(const Values& ranks, Range among, int except = -1) {
    uint64_t best = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int expert = ExpertAt(i);
      if (expert >= among.begin && expert < among.end && expert != except) {
        best = Highest()(best, KeyOf(ranks[i], expert));
      }
    }
    return IndexOf(ReduceLanes(best, kLanes, Highest()));
  }

  static DEVICE float ValueOf(const Values& values, int expert) {
    float value = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) value = ExpertAt(i) == expert ? values[i] : value;
    return ShuffleXor(value, Lane() ^ (expert % kLanes));
  }

  static DEVICE void RuleOut(Values& ranks, Range experts) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (ExpertAt(i) >= experts.begin && ExpertAt(i) < experts.end) ranks[i] = -INFINITY;
    }
  }

  static DEVICE void Score(const Routing& routing, const float* logits, Values& scores) {
    float top = -INFINITY;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      scores[i] = ExpertAt(i) < routing.experts ? logits[ExpertAt(i)] : -INFINITY;
      top = fmaxf(top, scores[i]);
    }
    top = ReduceLanes(top, kLanes, Highest());
    float total = 0;
#pragma unroll
    for (float& score : scores) {
      score = routing.sigmoid ? Sigmoid(score) : Exp2((score - top) * kLog2E);
      total += score;
    }
    const float scale = routing.sigmoid ? 1 : 1 / ReduceLanes(total, kLanes, Sum());
#pragma unroll
    for (float& score : scores) score *= scale;
  }

  // Lane g keeps group g's sum.
  static DEVICE void RuleOutGroups(const Routing& routing, Values& ranks) {
    const int size = routing.experts / routing.groups;
    uint64_t own = 0;
    for (int g = 0; g < routing.groups; ++g) {
      const Range group{g * size, (g + 1) * size};
      const int first = Best(ranks, group);
      const float highest = ValueOf(ranks, first);
      const float sum = highest + ValueOf(ranks, Best(ranks, group, first));
      if (Lane() == g) own = KeyOf(sum, g);
    }
    for (int place = 0; place < routing.groups; ++place) {
      const int g = IndexOf(ReduceLanes(own, kLanes, Highest()));
      if (Lane() == g) own = 0;
      if (place >= routing.top_groups) RuleOut(ranks, {g * size, (g + 1) * size});
    }
  }

 public:
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const Routing& routing = p.routing;
    const auto token = static_cast<int>(GridThread() / kLanes);
    if (token >= p.routes.tokens) return;
    Values scores;
    Values ranks;
    const bool real = p.routes.real_tokens == nullptr || token < *p.routes.real_tokens;
    Score(routing, RowOf<float>(p.logits, real ? token : 0), scores);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const bool biased = p.bias != nullptr && ExpertAt(i) < routing.experts;
      ranks[i] = fmaxf(scores[i], 0) + (biased ? p.bias[ExpertAt(i)] : 0);  // NaN counts as 0.
    }
    if (routing.top_groups < routing.groups) RuleOutGroups(routing, ranks);
    int choice = 0;
    float weight = 0;
    float total = 1e-20F;
    for (int k = 0; k < routing.per_token; ++k) {
      const int expert = Best(ranks, {0, routing.experts});
      const float score = ValueOf(scores, expert);
      RuleOut(ranks, {expert, expert + 1});
      total += score;
      choice = Lane() == k ? expert : choice;
      weight = Lane() == k ? score : weight;
    }
    if (Lane() >= routing.per_token) return;
    const int at = token * routing.per_token + Lane();
    p.routes.choices[at] = choice;
    p.routes.weights[at] = weight / (routing.normalize ? total : 1) * routing.scale;
  }
};

// An expert's rows come in no fixed order, which changes no row's bits.
struct SortRoutes {
  using Params = SortRoutesParams;
  static constexpr int kThreads = kMaxExperts;
  struct Shared {
    int counts[kMaxExperts];
    int starts[kMaxExperts];
    int by_warp[kThreads / kLanes][2];
  };

  // The sum of `value` over the threads before this one. Each `use` is for one call.
  static DEVICE int SumBefore(int value, int use, Shared& shared) {
    int before = 0;
    for (int mask = 1; mask < kLanes; mask *= 2) {
      const int other = ShuffleXor(value, mask);
      if ((Lane() & mask) != 0) before += other;
      value += other;
    }
    if (Lane() == 0) shared.by_warp[Warp()][use] = value;
    SyncBlock();
    for (int warp = 0; warp < Warp(); ++warp) before += shared.by_warp[warp][use];
    return before;
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const Routes& routes = p.routes;
    const int expert = ThreadIndex();
    shared.counts[expert] = 0;
    for (int i = ThreadIndex(); i < MaxExpertTiles(routes); i += kThreads) routes.tiles[i] = {};
    SyncBlock();
    for (int i = ThreadIndex(); i < routes.rows(); i += kThreads) {
      AtomicAdd(&shared.counts[routes.choices[i]], 1);
    }
    SyncBlock();
    const int count = shared.counts[expert];
    const int tile_rows = ExpertTileRows(UsesTallTiles(routes));
    const int start = shared.starts[expert] = SumBefore(count, 0, shared);
    ExpertTile* tile = routes.tiles + SumBefore(CeilDiv(count, tile_rows), 1, shared);
    for (int row = 0; row < count; row += tile_rows) {
      *tile++ = {expert, start + row, Min(tile_rows, count - row)};
    }
    for (int i = ThreadIndex(); i < routes.rows(); i += kThreads) {
      const int row = AtomicAdd(&shared.starts[routes.choices[i]], 1);
      routes.choice_rows[i] = row;
      routes.row_tokens[row] = i / routes.per_token;
    }
  }
};

template <typename T>
struct SumExperts : PlainKernel<SumExpertsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [token, at] = OctetOfThread(p.out);
    if (token >= p.out.rows) return;
    const int count = p.out.cols - at;
    Octet sum = LoadOctet(RowOf<T>(p.out, token) + at, p.adds ? count : 0);
#pragma unroll 4
    for (int i = token * p.routes.per_token; i < (token + 1) * p.routes.per_token; ++i) {
      const Octet term = LoadOctet(RowOf<T>(p.rows, p.routes.choice_rows[i]) + at, count);
#pragma unroll
      for (int c = 0; c < kOctet; ++c) sum.at[c] = fmaf(term.at[c], p.routes.weights[i], sum.at[c]);
    }
    StoreOctet(RowOf<T>(p.out, token) + at, count, sum);
  }
};

}  // namespace

void AddRoutingKernels(KernelTable& table) {
  Add<ChooseExperts>(table);
  Add<SortRoutes>(table);
  AddHalves<SumExperts>(table);
}

}  // namespace shardwell::cuda

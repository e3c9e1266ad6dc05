// The kernels that choose each token's experts, sort the choices by expert, and sum the experts'
// results.
#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// Top-k routing, with one warp for each token. Lane i holds the values of experts i, i + 32 and so
// on. An expert's *score* gives its routing weight, and its *priority*, which is the score plus the
// bias, decides whether it is chosen. The whole warp calls each helper together.
class ChooseExperts : public PlainKernel<ChooseExpertsParams> {
  static constexpr int kExpertsPerLane = kMaxExperts / kLanes;
  static constexpr int kIndexMask = 0xFFFF;
  // This keeps the normalisation from dividing by zero.
  static constexpr float kTotalEpsilon = 1e-20F;
  using Values = float[kExpertsPerLane];

  // Returns the expert whose value is element i of this lane's Values.
  static DEVICE int ExpertAt(int i) { return i * kLanes + Lane(); }

  // Packs a priority and an index into an integer that is greater for a higher priority and, among
  // equal priorities, for a lower index. IndexOf recovers the index.
  static DEVICE uint64_t KeyOf(float priority, int index) {
    const uint32_t bits = BitsOf(priority);
    return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << 32 | (kIndexMask - index);
  }
  static DEVICE int IndexOf(uint64_t key) {
    return kIndexMask - static_cast<int>(key & kIndexMask);
  }

  // Returns the expert of highest priority in `among`, leaving out `except`.
  static DEVICE int BestExpert(const Values& priorities, Range among, int except = -1) {
    uint64_t best = 0;
#pragma unroll
    for (int i = 0; i < kExpertsPerLane; ++i) {
      const int expert = ExpertAt(i);
      if (expert >= among.begin && expert < among.end && expert != except) {
        best = Highest()(best, KeyOf(priorities[i], expert));
      }
    }
    return IndexOf(ReduceLanes(best, kLanes, Highest()));
  }

  // Returns one expert's value to all lanes, from the lane that holds it.
  static DEVICE float ValueOf(const Values& values, int expert) {
    float value = 0;
#pragma unroll
    for (int i = 0; i < kExpertsPerLane; ++i) value = ExpertAt(i) == expert ? values[i] : value;
    return ShuffleXor(value, Lane() ^ (expert % kLanes));
  }

  // Keeps `experts` from being chosen.
  static DEVICE void Exclude(Values& priorities, Range experts) {
#pragma unroll
    for (int i = 0; i < kExpertsPerLane; ++i) {
      if (ExpertAt(i) >= experts.begin && ExpertAt(i) < experts.end) priorities[i] = -INFINITY;
    }
  }

  // Sets `scores` to the sigmoid or the softmax of a token's logits.
  static DEVICE void ComputeScores(const Routing& routing, const float* logits, const float* bias,
                                   Values& scores) {
    float max_logit = -INFINITY;
#pragma unroll
    for (int i = 0; i < kExpertsPerLane; ++i) {
      scores[i] = ExpertAt(i) < routing.experts ? logits[ExpertAt(i)] : -INFINITY;
      if (routing.biases_logits && bias != nullptr && ExpertAt(i) < routing.experts) {
        scores[i] += bias[ExpertAt(i)];
      }
      max_logit = fmaxf(max_logit, scores[i]);
    }
    max_logit = ReduceLanes(max_logit, kLanes, Highest());
    float total = 0;
#pragma unroll
    for (float& score : scores) {
      score = routing.sigmoid ? Sigmoid(score) : Exp2((score - max_logit) * kLog2E);
      total += score;
    }
    const float scale = routing.sigmoid ? 1 : 1 / ReduceLanes(total, kLanes, Sum());
#pragma unroll
    for (float& score : scores) score *= scale;
  }

  // Excludes the experts outside the top_groups best groups. A group is judged by the sum of its
  // two highest priorities, whose key lane g keeps for group g.
  static DEVICE void ExcludeWorstGroups(const Routing& routing, Values& priorities) {
    const int size = routing.experts / routing.groups;
    uint64_t group_key = 0;
    for (int g = 0; g < routing.groups; ++g) {
      const Range group{g * size, (g + 1) * size};
      const int first = BestExpert(priorities, group);
      const float highest = ValueOf(priorities, first);
      const float sum = highest + ValueOf(priorities, BestExpert(priorities, group, first));
      if (Lane() == g) group_key = KeyOf(sum, g);
    }
    for (int place = 0; place < routing.groups; ++place) {
      const int g = IndexOf(ReduceLanes(group_key, kLanes, Highest()));
      if (Lane() == g) group_key = 0;
      if (place >= routing.top_groups) Exclude(priorities, {g * size, (g + 1) * size});
    }
  }

 public:
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const Routing& routing = p.routing;
    const auto token = static_cast<int>(GridThread() / kLanes);
    if (token >= p.routes.tokens) return;
    Values scores;
    Values priorities;
    // A token that only pads a graph's bucket is routed like token 0, so that it adds no expert.
    const bool is_real_token =
        p.routes.unpadded_token_count == nullptr || token < *p.routes.unpadded_token_count;
    ComputeScores(routing, RowOf<float>(p.logits, is_real_token ? token : 0), p.bias, scores);
#pragma unroll
    for (int i = 0; i < kExpertsPerLane; ++i) {
      const bool biased =
          !routing.biases_logits && p.bias != nullptr && ExpertAt(i) < routing.experts;
      priorities[i] = fmaxf(scores[i], 0) + (biased ? p.bias[ExpertAt(i)] : 0);  // NaN counts as 0.
    }
    if (routing.top_groups < routing.groups) ExcludeWorstGroups(routing, priorities);
    // Lane k keeps the token's k-th choice.
    int choice = 0;
    float weight = 0;
    float total = kTotalEpsilon;
    for (int k = 0; k < routing.per_token; ++k) {
      const int expert = BestExpert(priorities, {0, routing.experts});
      const float score = ValueOf(scores, expert);
      Exclude(priorities, {expert, expert + 1});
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

// A counting sort of the choices by expert, with one thread for each expert.
//
// No row's bits depend on its place, so the order of an expert's rows may be left to atomic
// additions. But ranks that exchange rows must agree on their places. They use the stable sort, in
// which each warp takes a *part* of the tokens, and goes through it in order.
template <bool kStable>
struct SortRoutes {
  using Params = SortRoutesParams;
  static constexpr int kThreads = kMaxExperts;
  static constexpr int kParts = kStable ? kThreads / kLanes : 1;
  struct Shared {
    // Each part's number of choices of each expert, and then its next row for that expert.
    int cursors[kParts][kMaxExperts];
    int by_warp[kThreads / kLanes][2];
  };

  // Returns the exclusive prefix sum of `value` over the thread block. Each call must have its own
  // `slot` of shared.by_warp, since no barrier follows the reads.
  static DEVICE int ExclusivePrefixSum(int value, int slot, Shared& shared) {
    int before = 0;
    for (int mask = 1; mask < kLanes; mask *= 2) {
      const int other = ShuffleXor(value, mask);
      if ((Lane() & mask) != 0) before += other;
      value += other;
    }
    if (Lane() == 0) shared.by_warp[Warp()][slot] = value;
    SyncBlock();
    for (int warp = 0; warp < Warp(); ++warp) before += shared.by_warp[warp][slot];
    return before;
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const Routes& routes = p.routes;
    const int expert = ThreadIndex();
    const int part_tokens = CeilDiv(routes.tokens, kParts);
    for (auto& cursors : shared.cursors) cursors[expert] = 0;
    for (int i = ThreadIndex(); i < MaxExpertTiles(routes); i += kThreads) routes.tiles[i] = {};
    SyncBlock();
    for (int i = ThreadIndex(); i < routes.rows(); i += kThreads) {
      const int part = kStable ? i / routes.per_token / part_tokens : 0;
      AtomicAdd(&shared.cursors[part][routes.choices[i]], 1);
    }
    SyncBlock();
    int count = 0;
    for (const auto& cursors : shared.cursors) count += cursors[expert];
    const int tile_rows = ExpertTileRows(UsesTallTiles(routes));
    const int start = ExclusivePrefixSum(count, /*slot=*/0, shared);
    if (expert < routes.experts) routes.starts[expert] = start;
    if (expert == 0) routes.starts[routes.experts] = routes.rows();
    int next_row = start;
    for (auto& cursors : shared.cursors) {
      const int rows = cursors[expert];
      cursors[expert] = next_row;
      next_row += rows;
    }
    const int tiled_rows = routes.Holds(expert) ? count : 0;
    ExpertTile* tile =
        routes.tiles + ExclusivePrefixSum(CeilDiv(tiled_rows, tile_rows), /*slot=*/1, shared);
    for (int row = 0; row < tiled_rows; row += tile_rows) {
      *tile++ = {expert - routes.held.begin, start + row, Min(tile_rows, count - row)};
    }
    if constexpr (kStable) {
      // A token's experts are distinct, so no two lanes of a warp share a cursor.
      for (int token = Warp() * part_tokens; token < (Warp() + 1) * part_tokens; ++token) {
        if (token < routes.tokens && Lane() < routes.per_token) {
          Place(routes, token * routes.per_token + Lane(), shared.cursors[Warp()]);
        }
        SyncBlock();
      }
    } else {
      for (int i = ThreadIndex(); i < routes.rows(); i += kThreads) {
        Place(routes, i, shared.cursors[0]);
      }
    }
  }

  // Gives a choice the next row of its expert.
  static DEVICE void Place(const Routes& routes, int choice, int* cursors) {
    const int row = AtomicAdd(&cursors[routes.choices[choice]], 1);
    routes.choice_rows[choice] = row;
    routes.row_tokens[row] = choice / routes.per_token;
  }
};

struct DescribeGroups : PlainKernel<DescribeGroupsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto group = static_cast<int>(GridThread());
    const int expert = p.routes.held.begin + group;
    if (expert >= p.routes.held.end) return;
    const int first_row = p.routes.starts[expert];
    const int rows = p.routes.starts[expert + 1] - first_row;
    const auto inputs = static_cast<int>(p.in.stride);
    const bool is_fp8 = p.in.dtype == DType::kFp8;
    const int64_t row_bytes = is_fp8 ? inputs : 2 * inputs;
    const GroupArrays& arrays = p.arrays;
    arrays.shapes[group] = {rows, p.outputs, inputs};
    arrays.in[group] = static_cast<const std::byte*>(p.in.data) + first_row * row_bytes;
    arrays.weights[group] =
        static_cast<const std::byte*>(p.weights) + row_bytes * p.outputs * group;
    arrays.out[group] = RowOf<Bf16>(p.out, first_row);
    arrays.in_strides[group] = arrays.weight_strides[group] = inputs;
    arrays.out_strides[group] = static_cast<int64_t>(p.out.stride);
    if (!is_fp8) return;
    const int blocks = inputs / kScaleBlock;
    arrays.in_scales[group] = p.in_scales + first_row * blocks;
    arrays.weight_scales[group] = p.weight_scales + group * blocks * (p.outputs / kScaleBlock);
  }
};

template <typename T>
struct AdjustExperts : PlainKernel<AdjustExpertsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [choice, at] = OctetOfThread(p.rows);
    if (choice >= p.rows.rows || !p.routes.Holds(p.routes.choices[choice])) return;
    const int64_t expert = p.routes.choices[choice] - p.routes.held.begin;
    const int count = p.rows.cols - at;
    const float scale = p.terms.scales != nullptr ? p.terms.scales[expert] : 1;
    const Octet biases = p.terms.biases != nullptr
                             ? LoadOctet(p.terms.biases + expert * p.rows.cols + at, count)
                             : Octet{};
    T* address = RowOf<T>(p.rows, p.routes.choice_rows[choice]) + at;
    Octet values = LoadOctet(address, count);
#pragma unroll
    for (int c = 0; c < kOctet; ++c) values.at[c] = fmaf(values.at[c], scale, biases.at[c]);
    StoreOctet(address, count, values);
  }
};

// Adds a token's weighted results in fp32, in the order of its choices.
template <typename T>
struct SumExperts : PlainKernel<SumExpertsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [token, at] = OctetOfThread(p.out);
    if (token >= p.out.rows) return;
    const int count = p.out.cols - at;
    Octet sum = LoadOctet(RowOf<T>(p.out, token) + at, p.accumulate ? count : 0);
#pragma unroll 4
    for (int i = token * p.routes.per_token; i < (token + 1) * p.routes.per_token; ++i) {
      // The term of an expert that this rank does not hold is zero.
      const Octet term = LoadOctet(RowOf<T>(p.rows, p.routes.choice_rows[i]) + at,
                                   p.routes.Holds(p.routes.choices[i]) ? count : 0);
#pragma unroll
      for (int c = 0; c < kOctet; ++c) sum.at[c] = fmaf(term.at[c], p.routes.weights[i], sum.at[c]);
    }
    StoreOctet(RowOf<T>(p.out, token) + at, count, sum);
  }
};

}  // namespace

void AddRoutingKernels(KernelTable& table) {
  Add<ChooseExperts>(table);
  Add<SortRoutes<false>>(table);
  Add<SortRoutes<true>>(table, "/stable");
  Add<DescribeGroups>(table);
  AddHalves<AdjustExperts>(table);
  AddHalves<SumExperts>(table);
}

}  // namespace shardwell::cuda

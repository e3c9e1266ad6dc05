// Paged attention. One template gives a wide kernel for prefill, whose warps divide the rows, and a
// narrow one for decode and verify, whose warps divide the output's dimensions. While a block works
// on one tile, the next is being copied into its other stage.
#include "kernels/cuda/attention/softmax_rows.h"

namespace shardwell::cuda {
namespace {

template <typename T, int kDim, bool kWide>
class Attention {
  using Layout = Swizzled<kDim>;
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kKeys = TileKeys(kDim);
  static constexpr int kStrip = StripRows(kDim, kWide);
  static constexpr int kWarps = kAttentionThreads / kLanes;
  static constexpr int kRowWarps = kStrip / 16 < kWarps ? kStrip / 16 : kWarps;
  static constexpr int kWarpRows = kStrip / kRowWarps;
  static constexpr int kWarpDims = kDim / (kWarps / kRowWarps);
  // To copy a matrix, the block takes this many rows at a time, and a thread one chunk.
  static constexpr int kSweep = kAttentionThreads / kChunks;
  using Rows = SoftmaxRows<T, kDim, kWarpRows / 16, kWarpDims>;

  // It stays in shared memory, because the rows take nearly all of a thread's registers.
  struct Work {
    AttentionItem item;  // With no rows when there is no more.
    int head;
    Range query_heads;
    int last_position;
  };

 public:
  using Params = AttentionParams;
  static constexpr int kThreads = kAttentionThreads;
  struct Shared {
    Chunk queries[kStrip * kChunks];
    struct {
      Chunk keys[kKeys * kChunks];
      Chunk values[kKeys * kChunks];
    } stages[2];
    Work work;
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    for (bool first = true;; first = false) {
      if (ThreadIndex() == 0) TakeWork(p, first, shared.work);
      SyncBlock();
      if (shared.work.item.rows == 0) return;
      Attention(p, shared).Process();
      SyncBlock();
    }
  }

 private:
  DEVICE Attention(const Params& p, Shared& shared)
      : p_(p), shared_(shared), work_(shared.work), item_(shared.work.item) {}

  static DEVICE void TakeWork(const Params& p, bool first, Work& work) {
    const int count = p.header->items[kWide] * p.pages.heads;
    int index = first ? BlockIndex() : BlockCount();
    if (!first && index < count) index += AtomicAdd(&p.header->taken[kWide], 1);
    const AttentionItem item = index < count ? p.items[index / p.pages.heads] : AttentionItem{};
    const int head = index % p.pages.heads;
    work = {item, head, p.groups[head], item.position + (item.head + item.rows - 1) / p.group};
  }

  static DEVICE int FirstRow() { return Warp() % kRowWarps * kWarpRows; }
  static DEVICE int FirstDim() { return Warp() / kRowWarps * kWarpDims; }
  static DEVICE int SweepRow(int sweep) { return sweep * kSweep + ThreadIndex() / kChunks; }
  static DEVICE int OwnChunk() { return ThreadIndex() % kChunks; }
  static DEVICE int StageOf(int tile) { return (tile & kKeys) != 0 ? 1 : 0; }

  // Counted from the strip's first token.
  DEVICE int TokenOf(int row) const { return (item_.head + row) / p_.group; }

  // The row's head in a view that has the query heads first; null if there is no such row.
  DEVICE T* HeadOf(const View& view, int row) const {
    const Range group = work_.query_heads;
    const int head = group.begin + (item_.head + row) % p_.group;
    if (row >= item_.rows || head >= group.end) return nullptr;
    return RowOf<T>(view, item_.token + TokenOf(row)) + head * p_.pages.head_dim;
  }

  DEVICE void Process() {
    int tile = item_.keys.begin / kKeys * kKeys;
    LoadTile(tile);
    LoadQueries();
    Rows rows;
    while (true) {
      rows.Clear();
      do {
        TakeTile(rows, tile);
        tile += kKeys;
      } while (tile < item_.keys.end && (tile & (p_.split_keys - 1)) != 0);
      rows.EndSplit();
      if (((tile - 1) & -p_.split_keys) > item_.keys.begin) rows.FoldParked(Carry());
      if (tile >= item_.keys.end) break;
      rows.Park(Carry());
    }
    item_.partial < 0 ? WriteWhole(rows) : WritePartial(rows);
  }

  DEVICE Pair* Carry() const {
    return reinterpret_cast<Pair*>(p_.carry + int64_t{BlockIndex()} * kCarryFloats) + ThreadIndex();
  }

  DEVICE void LoadQueries() {
    const int dim = p_.pages.head_dim;
    const int at = OwnChunk() * kOctet;
#pragma unroll 1
    for (int sweep = 0; sweep < kStrip / kSweep; ++sweep) {
      const T* head = HeadOf(p_.queries, SweepRow(sweep));
      const int count = head != nullptr ? dim - at : 0;
      const T* from = count > 0 ? head + at : static_cast<const T*>(p_.queries.data);
      Chunk& to = shared_.queries[Layout::Index(SweepRow(sweep), OwnChunk())];
      if (dim % kOctet == 0) {
        CopyAsync(SharedAddress(&to), from, count > 0);
      } else {
        StoreOctet(reinterpret_cast<T*>(&to), kOctet, LoadOctet(from, count));
      }
    }
  }

  // Keys outside the item's range become zeros, so whatever their pages hold stays there.
  DEVICE void LoadTile(int tile) {
    auto& stage = shared_.stages[StageOf(tile)];
    const uint32_t* table =
        p_.page_tables + item_.sequence * p_.table_stride + static_cast<size_t>(tile) / kPageTokens;
    const Range keys{item_.keys.begin - tile, item_.keys.end - tile};
    constexpr int kPageChunks = kPageTokens * kChunks;
    const uint32_t page_chunks = p_.pages.heads * kPageChunks;
    const uint32_t own_chunk = work_.head * kPageChunks + ThreadIndex();
    size_t starts[kKeys / kPageTokens];
#pragma unroll
    for (int i = 0; i < kKeys / kPageTokens; ++i) {
      const bool read = i * kPageTokens < keys.end && (i + 1) * kPageTokens > keys.begin;
      starts[i] = size_t{read ? table[i] : 0} * page_chunks + own_chunk;
    }
    const int row = ThreadIndex() / kChunks;
    const uint32_t first = Layout::Address(SharedAddress(stage.keys), row, OwnChunk());
#pragma unroll
    for (int step = 0; step < kKeys; step += kSweep) {
      const bool real = step >= keys.begin - row && step < keys.end - row;
      const size_t from = starts[step / kPageTokens] + step % kPageTokens * kChunks;
      const uint32_t to = Layout::Step(first, step, 0);
      CopyAsync(to, static_cast<Chunk*>(p_.pages.keys) + from, real);
      CopyAsync(to + sizeof(stage.keys), static_cast<Chunk*>(p_.pages.values) + from, real);
    }
  }

  // Zero times NaN is NaN, so one token's broken value would reach rows that must not see it. Its
  // key is NaN too, which still reaches the rows that do. Each thread cleans what it copied.
  static DEVICE void ZeroNonFinite(Chunk* values) {
#pragma unroll 1
    for (int sweep = 0; sweep < kKeys / kSweep; ++sweep) {
      Chunk& stored = values[Layout::Index(SweepRow(sweep), OwnChunk())];
      Chunk chunk = stored;
#pragma unroll
      for (uint32_t& word : chunk.words) {
        if ((word & T::kExponent) == T::kExponent) word &= 0xFFFF0000;
        if ((word >> 16 & T::kExponent) == T::kExponent) word &= 0xFFFF;
      }
      stored = chunk;
    }
  }

  // A kK layer's key tile starts as its values. What does not turn has its weight in the queries.
  DEVICE void TurnKeys(Chunk* keys, int tile) const {
    const auto [pairs, distance] = p_.rotation;
    const int count = Min(kKeys, item_.keys.end - tile) * pairs;
#pragma unroll(kWide ? 2 : 8)
    for (int i = ThreadIndex(); i < count; i += kThreads) {
      const int row = i / pairs;
      const int pair = i - row * pairs;
      const auto element = [&](int dim) -> T& {
        return reinterpret_cast<T*>(&keys[Layout::Index(row, dim / kOctet)])[dim % kOctet];
      };
      const auto weighed = [&](int dim) {
        return Widen(element(dim)) * (p_.key_norm != nullptr ? LoadConstant(p_.key_norm + dim) : 1);
      };
      const float* angles = RowOf<float>(p_.key_angles, tile + row) + pair;
      const float cos = LoadConstant(angles);
      const float sin = LoadConstant(angles + pairs);
      const float x = weighed(pair);
      const float y = weighed(pair + distance);
      element(pair) = Narrow<T>(fmaf(x, cos, -y * sin));
      element(pair + distance) = Narrow<T>(fmaf(y, cos, x * sin));
    }
  }

  DEVICE void TakeTile(Rows& rows, int tile) {
    auto& stage = shared_.stages[StageOf(tile)];
    const bool masked = tile + kKeys - 1 > item_.position ||
                        work_.last_position - tile >= p_.window || tile < p_.first_key;
    AwaitCopies();
    if (masked && work_.last_position > item_.position) ZeroNonFinite(stage.values);
    SyncBlock();  // This tile is whole, and no warp still reads the one before it.
    if (tile + kKeys < item_.keys.end) LoadTile(tile + kKeys);
    if (p_.rotation.pairs > 0) {
      TurnKeys(stage.keys, tile);
      SyncBlock();
    }
#pragma unroll(kWide ? 1 : 2)
    for (int key = 0; key < kKeys; key += Rows::kKeys) TakeStep(rows, tile, key, masked);
  }

  DEVICE void TakeStep(Rows& rows, int tile, int key, bool masked) {
    const auto& stage = shared_.stages[StageOf(tile)];
    typename Rows::Scores scores = {};
    Rows::Score(SharedAddress(&shared_.queries[FirstRow() * kChunks]),
                SharedAddress(&stage.keys[key * kChunks]), scores);
    if (masked) {
#pragma unroll
      for (int r = 0; r < Rows::kRows; ++r) {
        const int position = item_.position + TokenOf(FirstRow() + Rows::RowInWarp(r));
        Rows::Mask(scores, r, position - tile - key, Min(p_.window, position + 1 - p_.first_key));
      }
    }
    rows.Weigh(scores, p_.scale);
    rows.Accumulate(scores, SharedAddress(&stage.values[key * kChunks]), FirstDim());
  }

  DEVICE void WriteWhole(Rows& rows) const {
#pragma unroll
    for (int r = 0; r < Rows::kRows; ++r) {
      T* head = HeadOf(p_.out, FirstRow() + Rows::RowInWarp(r));
      if (head == nullptr) continue;
      const float inverse = 1 / rows.stats[r].sum;
#pragma unroll
      for (int i = 0; i < Rows::kDimGroups; ++i) {
        const int dim = FirstDim() + i * 8 + Lane() % 4 * 2;
        if (dim >= p_.pages.head_dim) continue;
        *reinterpret_cast<uint32_t*>(head + dim) = Pack<T>(
            Rows::Cell(rows.out, r, 2 * i) * inverse, Rows::Cell(rows.out, r, 2 * i + 1) * inverse);
      }
    }
  }

  DEVICE void WritePartial(Rows& rows) const {
#pragma unroll
    for (int r = 0; r < Rows::kRows; ++r) {
      const int row = FirstRow() + Rows::RowInWarp(r);
      if (row >= item_.rows) continue;
      const int partial = item_.partial + work_.head * item_.rows + row;
      if (FirstDim() == 0 && Lane() % 4 == 0) p_.partials.stats[partial] = rows.stats[r];
      auto* pairs = reinterpret_cast<Pair*>(p_.partials.values + partial * kDim + FirstDim());
#pragma unroll
      for (int i = 0; i < Rows::kDimGroups; ++i) {
        pairs[i * 4 + Lane() % 4] = {Rows::Cell(rows.out, r, 2 * i),
                                     Rows::Cell(rows.out, r, 2 * i + 1)};
      }
    }
  }

  const Params& p_;
  Shared& shared_;
  const Work& work_;
  const AttentionItem& item_;
};

// Folds the parts of split rows, in order. A thread takes one dimension.
template <typename T>
struct Merge {
  using Params = MergeParams;
  struct Shared {};
  static constexpr int kThreads = kAttentionThreads;

  static DEVICE float FoldParts(const Params& p, const MergeItem& merge, int partial, int dim) {
    constexpr int kBatch = 16;
    const int step = p.pages.heads * merge.rows;
    RowStats stats = p.partials.stats[partial];
    float total = p.partials.values[partial * p.pages.padded_dim + dim];
    for (int first = 1; first < merge.parts; first += kBatch) {
      // All the loads come first. A part that has seen nothing changes nothing.
      RowStats part_stats[kBatch];
      float parts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool real = first + i < merge.parts;
        const int at = partial + (first + i) * step;
        part_stats[i] = real ? p.partials.stats[at] : RowStats{kNoScore, 0};
        parts[i] = real ? p.partials.values[at * p.pages.padded_dim + dim] : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Fold fold(stats, part_stats[i]);
        total = fold(total, parts[i]);
        stats = fold.stats();
      }
    }
    return total * (1 / stats.sum);
  }

  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    if (BlockIndex() == 0 && ThreadIndex() < 2) p.header->taken[ThreadIndex()] = 0;
    const int count = p.header->merges * p.pages.heads;
    for (int work = BlockIndex(); work < count; work += BlockCount()) {
      const MergeItem merge = p.merges[work / p.pages.heads];
      const int kv_head = work % p.pages.heads;
      const Range group = p.groups[kv_head];
      if (group.begin + merge.head >= group.end) continue;
      T* out = RowOf<T>(p.out, merge.token) + (group.begin + merge.head) * p.pages.head_dim;
      for (int dim = ThreadIndex(); dim < p.pages.head_dim; dim += kThreads) {
        out[dim] = Narrow<T>(FoldParts(p, merge, merge.partial + kv_head * merge.rows, dim));
      }
    }
  }
};

template <typename T, int... kDims>
void AddHeadSizes(KernelTable& table, const std::string& type) {
  (Add<Attention<T, kDims, false>>(table, type + "/narrow/" + std::to_string(kDims)), ...);
  (Add<Attention<T, kDims, true>>(table, type + "/wide/" + std::to_string(kDims)), ...);
}

}  // namespace

void AddAttentionKernels(KernelTable& table) {
  AddHeadSizes<Bf16, 64, 128, 256, 512>(table, "/bfloat16");
  AddHeadSizes<F16, 64, 128, 256, 512>(table, "/float16");
  AddHalves<Merge>(table);
}

}  // namespace shardwell::cuda

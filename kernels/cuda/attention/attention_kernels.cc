// The paged attention kernels; attention_params.h defines their terms. One template gives the wide
// kernel, whose warps divide a strip's rows, and the narrow kernel, whose warps divide the output's
// dimensions. Tiles are double-buffered: while a thread block works on one, the next is being
// copied into its other stage. The same kernels read a pool of FP8, whose tiles they widen within
// their stage (fp8_tiles.h).
#include "kernels/cuda/attention/fp8_tiles.h"
#include "kernels/cuda/attention/merge_parts.h"
#include "kernels/cuda/attention/softmax_rows.h"

namespace shardwell::cuda {
namespace {

// The attention kernel for heads that are padded to kDim. An object holds one thread's references
// for one piece of work, which is one item and one KV head.
template <typename T, int kDim, bool kWide>
class Attention {
  using Layout = Swizzled<kDim>;
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kKeys = TileKeys(kDim);
  static constexpr int kStripRows = StripRows(kDim, kWide);
  static constexpr int kWarps = kAttentionThreads / kLanes;
  // The rows are divided over this many warps, and the dimensions over any warps that remain.
  static constexpr int kRowWarps = kStripRows / 16 < kWarps ? kStripRows / 16 : kWarps;
  static constexpr int kWarpRows = kStripRows / kRowWarps;
  static constexpr int kWarpDims = kDim / (kWarps / kRowWarps);
  // A matrix is copied in passes of this many rows, in which each thread copies one chunk.
  static constexpr int kRowsPerPass = kAttentionThreads / kChunks;
  using Fp8 = Fp8Tile<T, kDim>;
  using Rows = SoftmaxRows<T, kDim, kWarpRows / 16, kWarpDims>;

  // The thread block's current piece of work. It stays in shared memory, because SoftmaxRows takes
  // nearly all of a thread's registers.
  struct Work {
    AttentionItem item;  // It has no rows when no work is left.
    int kv_head;
    Range query_heads;
    int last_position;  // The position of the token of the strip's last row.
    float score_scale;  // The params' scale, times that of the KV head's keys.
    float value_scale;
  };

 public:
  using Params = AttentionParams;
  static constexpr int kThreads = kAttentionThreads;
  struct Shared {
    Chunk queries[kStripRows * kChunks];
    struct {
      Chunk keys[kKeys * kChunks];
      Chunk values[kKeys * kChunks];
    } stages[2];
    Work work;
    bool finished_last_part;
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    for (bool first = true;; first = false) {
      if (ThreadIndex() == 0) ClaimWork(p, first, shared.work);
      SyncBlock();
      if (shared.work.item.rows == 0) return;
      Attention(p, shared).Process();
      SyncBlock();
    }
  }

 private:
  DEVICE Attention(const Params& p, Shared& shared)
      : p_(p), shared_(shared), work_(shared.work), item_(shared.work.item) {}

  // Claims the thread block's next piece of work. Its first piece is the one at its own index, and
  // later ones come from an atomic counter.
  static DEVICE void ClaimWork(const Params& p, bool first, Work& work) {
    const int count = p.header->items[kWide] * p.pages.kv_heads;
    int index = first ? BlockIndex() : BlockCount();
    if (!first && index < count) {
      const int taken = AtomicAdd(&p.header->taken[kWide], 1);
      // Each piece of work is followed by one claim, so no other comes after this one.
      if (taken == count - 1) p.header->taken[kWide] = 0;
      index += taken;
    }
    const AttentionItem item = index < count ? p.items[index / p.pages.kv_heads] : AttentionItem{};
    const int kv_head = index % p.pages.kv_heads;
    work = {item,
            kv_head,
            p.groups[kv_head],
            item.position + (item.head_in_group + item.rows - 1) / p.group_size,
            p.scale * ScaleOfHead(p.key_scales, kv_head),
            ScaleOfHead(p.value_scales, kv_head)};
  }

  // These return the first row of the strip, and the first output dimension, that this warp
  // computes.
  static DEVICE int FirstRow() { return Warp() % kRowWarps * kWarpRows; }
  static DEVICE int FirstDim() { return Warp() / kRowWarps * kWarpDims; }
  // These return the row, and the chunk in it, that this thread copies in a pass.
  static DEVICE int RowInPass(int pass) { return pass * kRowsPerPass + ThreadIndex() / kChunks; }
  static DEVICE int OwnChunk() { return ThreadIndex() % kChunks; }
  // Returns the stage that holds a tile. Here and below, `tile` is the position of its first key.
  static DEVICE int StageOf(int tile) { return (tile & kKeys) != 0 ? 1 : 0; }

  // Returns the index of a row's token, counted from the strip's first token.
  DEVICE int TokenOf(int row) const { return (item_.head_in_group + row) / p_.group_size; }

  DEVICE int QueryHeadOf(int row) const {
    return work_.query_heads.begin + (item_.head_in_group + row) % p_.group_size;
  }

  // Returns the address of a row's query head in `view`, whose rows start with the query heads.
  // Returns null for a row past the strip's end, or past the end of a group that is smaller than
  // the largest.
  DEVICE T* HeadOf(const View& view, int row) const {
    const int head = QueryHeadOf(row);
    if (row >= item_.rows || head >= work_.query_heads.end) return nullptr;
    return RowOf<T>(view, item_.token + TokenOf(row)) + head * p_.pages.head_dim;
  }

  // Attends to the item's keys and writes the result. Each round of the outer loop covers the keys
  // up to the next multiple of split_keys, and merges them with those of the earlier rounds.
  DEVICE void Process() {
    int tile = item_.keys.begin / kKeys * kKeys;
    LoadTile(tile);
    LoadQueries();
    Rows rows;
    while (true) {
      rows.Clear();
      do {
        AttendToTile(rows, tile);
        tile += kKeys;
      } while (tile < item_.keys.end && (tile & (p_.split_keys - 1)) != 0);
      rows.EndSplit();
      // There was an earlier round if this round's split starts after the item's first key.
      if (((tile - 1) & -p_.split_keys) > item_.keys.begin) rows.MergeWithCarry(Carry());
      if (tile >= item_.keys.end) break;
      rows.SaveToCarry(Carry());
    }
    if (item_.partial < 0) {
      WriteOutput(rows);
    } else {
      WritePartial(rows);
      if constexpr (!kWide) MergeIfLast();
    }
  }

  // Counts this part as finished, and merges the strip if all its other parts are. The parts are
  // merged in their own order, so it does not matter to the bits which of them was last.
  DEVICE void MergeIfLast() {
    const MergeItem* merges = p_.merges + item_.first_merge;
    SyncBlock();  // Every warp has written its partial results.
    if (ThreadIndex() == 0) {
      int* finished = &p_.finished_parts[item_.first_merge * p_.pages.kv_heads + work_.kv_head];
      FenceGpu();
      shared_.finished_last_part = AtomicAdd(finished, 1) == merges->parts - 1;
      FenceGpu();
      if (shared_.finished_last_part) *finished = 0;
    }
    SyncBlock();
    if (!shared_.finished_last_part) return;
    constexpr int kRowThreads = kDim / kMergedDims;
#pragma unroll 1
    for (int i = ThreadIndex(); i < item_.rows * kRowThreads; i += kThreads) {
      MergeParts<T>(p_, merges[i / kRowThreads], work_.kv_head, i % kRowThreads * kMergedDims);
    }
  }

  // Returns this thread's first slot in the thread block's carry.
  DEVICE Pair* Carry() const {
    return reinterpret_cast<Pair*>(p_.carry + int64_t{BlockIndex()} * kCarryFloats) + ThreadIndex();
  }

  // Starts to copy the strip's queries to shared memory, with zeros for missing rows and for the
  // padding. Heads that are not whole chunks are copied synchronously.
  DEVICE void LoadQueries() {
    const int dim = p_.pages.head_dim;
    const int at = OwnChunk() * kOctet;
#pragma unroll 1
    for (int pass = 0; pass < kStripRows / kRowsPerPass; ++pass) {
      const T* head = HeadOf(p_.queries, RowInPass(pass));
      const int count = head != nullptr ? dim - at : 0;
      const T* from = count > 0 ? head + at : static_cast<const T*>(p_.queries.data);
      Chunk& to = shared_.queries[Layout::Index(RowInPass(pass), OwnChunk())];
      if (dim % kOctet == 0) {
        CopyAsync(SharedAddress(&to), from, count > 0);
      } else {
        StoreOctet(reinterpret_cast<T*>(&to), kOctet, LoadOctet(from, count));
      }
    }
  }

  // Starts to copy a tile's keys and values from their pages to its stage. Those outside the item's
  // range become zeros, so whatever their pages hold has no effect.
  DEVICE void LoadTile(int tile) {
    if (p_.pages.is_fp8) {
      CopyTile<Fp8::kChunks>(tile, Fp8::LandingChunk());
    } else {
      CopyTile<kChunks>(tile, OwnChunk());
    }
  }

  // Implements LoadTile for a pool whose rows have kStoredChunks chunks. The thread copies one of
  // them in each pass, to chunk `target` of the stage's row.
  template <int kStoredChunks>
  DEVICE void CopyTile(int tile, int target) {
    auto& stage = shared_.stages[StageOf(tile)];
    const Range keys{item_.keys.begin - tile, item_.keys.end - tile};
    const int row = ThreadIndex() / kStoredChunks;
    // A pass covers a part of a page, or else two pages, and then the later threads take the
    // second.
    constexpr int kPassRows = kThreads / kStoredChunks;
    constexpr int kSpanRows = kPassRows > kPageTokens ? kPassRows : kPageTokens;
    const int own_page = kPassRows > kPageTokens ? row / kPageTokens : 0;
    const uint32_t* table = p_.page_tables + item_.sequence * p_.table_stride +
                            static_cast<size_t>(tile) / kPageTokens + own_page;
    constexpr int kPageChunks = kPageTokens * kStoredChunks;
    const uint32_t page_chunks = p_.pages.kv_heads * kPageChunks;
    const uint32_t own_chunk = work_.kv_head * kPageChunks + ThreadIndex() - own_page * kPageChunks;
    // For each page that the thread reads, this is the index in the pool of its first chunk there.
    size_t page_starts[kKeys / kSpanRows];
#pragma unroll
    for (int page = 0; page < kKeys / kSpanRows; ++page) {
      const int i = page * (kSpanRows / kPageTokens);
      const int begin = (i + own_page) * kPageTokens;
      const bool read = begin < keys.end && begin + kPageTokens > keys.begin;
      page_starts[page] = size_t{read ? table[i] : 0} * page_chunks + own_chunk;
    }
    const uint32_t first = Layout::Address(SharedAddress(stage.keys), row, target);
#pragma unroll
    for (int step = 0; step < kKeys; step += kPassRows) {
      const bool in_range = step >= keys.begin - row && step < keys.end - row;
      const size_t from = page_starts[step / kSpanRows] + step % kSpanRows * kStoredChunks;
      const uint32_t to = Layout::Step(first, step, 0);
      CopyAsync(to, static_cast<Chunk*>(p_.pages.keys) + from, in_range);
      CopyAsync(to + sizeof(stage.keys), static_cast<Chunk*>(p_.pages.values) + from, in_range);
    }
  }

  // Replaces infinities and NaNs in a tile's values by zeros. Zero times NaN is NaN, so one token's
  // broken value would otherwise reach rows that have it masked. RotateAndStore stores such values
  // only under CacheLayout::kK, where the key still reaches the rows that see the token. Each
  // thread cleans the chunks that it copied, so no barrier is needed first.
  static DEVICE void CleanValues(Chunk* values) {
#pragma unroll 1
    for (int pass = 0; pass < kKeys / kRowsPerPass; ++pass) {
      Chunk& stored = values[Layout::Index(RowInPass(pass), OwnChunk())];
      Chunk chunk = stored;
      ZeroNonFinite<T>(chunk);
      stored = chunk;
    }
  }

  // Computes a tile's keys under CacheLayout::kK, where they start as a copy of the values: applies
  // the key norm's weights and RoPE. For the dimensions that are not rotated, RotateAndStore has
  // put those weights on the queries.
  DEVICE void RotateKeys(Chunk* keys, int tile) const {
    const auto [pairs, distance] = p_.rotation;
    const int count = Min(kKeys, item_.keys.end - tile) * pairs;
#pragma unroll(kWide ? 2 : 8)
    for (int i = ThreadIndex(); i < count; i += kThreads) {
      const int row = i / pairs;
      const int pair = i - row * pairs;
      const auto element = [&](int dim) -> T& {
        return reinterpret_cast<T*>(&keys[Layout::Index(row, dim / kOctet)])[dim % kOctet];
      };
      const auto weighted = [&](int dim) {
        return Widen(element(dim)) * (p_.key_norm != nullptr ? LoadConstant(p_.key_norm + dim) : 1);
      };
      const float* angles = RowOf<float>(p_.key_angles, tile + row) + pair;
      const float cos = LoadConstant(angles);
      const float sin = LoadConstant(angles + pairs);
      const float x = weighted(pair);
      const float y = weighted(pair + distance);
      element(pair) = Narrow<T>(fmaf(x, cos, -y * sin));
      element(pair + distance) = Narrow<T>(fmaf(y, cos, x * sin));
    }
  }

  // Waits for a tile, starts to load the next one, and adds the tile's keys to `rows`.
  DEVICE void AttendToTile(Rows& rows, int tile) {
    auto& stage = shared_.stages[StageOf(tile)];
    // A mask is needed if some row must not see some key: because the key comes after the row, has
    // left its window, or lies before first_key.
    const bool masked = tile + kKeys - 1 > item_.position ||
                        work_.last_position - tile >= p_.window || tile < p_.first_key;
    AwaitCopies();
    if (masked && work_.last_position > item_.position && !p_.pages.is_fp8) {
      CleanValues(stage.values);
    }
    SyncBlock();  // This tile is whole, and no warp still reads the one before it.
    if (tile + kKeys < item_.keys.end) LoadTile(tile + kKeys);
    if (p_.pages.is_fp8) {
      Fp8::Widen(stage.keys, stage.values);
      SyncBlock();
    }
    if (p_.rotation.pairs > 0) {
      RotateKeys(stage.keys, tile);
      SyncBlock();
    }
#pragma unroll(kWide ? 1 : 2)
    for (int key = 0; key < kKeys; key += Rows::kKeys) AttendToKeys(rows, tile, key, masked);
  }

  // Adds Rows::kKeys keys to `rows`, starting at index `key` of the tile.
  DEVICE void AttendToKeys(Rows& rows, int tile, int key, bool masked) {
    const auto& stage = shared_.stages[StageOf(tile)];
    typename Rows::Scores scores = {};
    Rows::ComputeScores(SharedAddress(&shared_.queries[FirstRow() * kChunks]),
                        SharedAddress(&stage.keys[key * kChunks]), scores);
    if (masked) {
#pragma unroll
      for (int r = 0; r < Rows::kRows; ++r) {
        const int position = item_.position + TokenOf(FirstRow() + Rows::RowInWarp(r));
        Rows::Mask(scores, r, position - tile - key, Min(p_.window, position + 1 - p_.first_key));
      }
    }
    rows.UpdateSoftmax(scores, work_.score_scale);
    rows.Accumulate(scores, SharedAddress(&stage.values[key * kChunks]), FirstDim());
  }

  // Divides the rows by their softmax sums, applies the values' scale, and writes them to the
  // output.
  DEVICE void WriteOutput(Rows& rows) const {
#pragma unroll
    for (int r = 0; r < Rows::kRows; ++r) {
      const int row = FirstRow() + Rows::RowInWarp(r);
      T* head = HeadOf(p_.out, row);
      if (head == nullptr) continue;
      const float inverse =
          work_.value_scale / SumWithSink(rows.stats[r], p_.sinks, QueryHeadOf(row));
#pragma unroll
      for (int i = 0; i < Rows::kDimGroups; ++i) {
        const int dim = FirstDim() + i * 8 + Lane() % 4 * 2;
        if (dim >= p_.pages.head_dim) continue;
        *reinterpret_cast<uint32_t*>(head + dim) = Pack<T>(
            Rows::Cell(rows.out, r, 2 * i) * inverse, Rows::Cell(rows.out, r, 2 * i + 1) * inverse);
      }
    }
  }

  // Writes the rows and their statistics to Partials.
  DEVICE void WritePartial(Rows& rows) const {
#pragma unroll
    for (int r = 0; r < Rows::kRows; ++r) {
      const int row = FirstRow() + Rows::RowInWarp(r);
      if (row >= item_.rows) continue;
      const int partial = item_.partial + work_.kv_head * item_.rows + row;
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

// Registers the narrow and the wide kernel for each padded head size.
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

// The kernels that prepare the inputs of FlashInfer's attention.
#include "kernels/cuda/attention/fp8_tiles.h"

namespace shardwell::cuda {
namespace {

struct LocateContexts : PlainKernel<LocateContextsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    if (GridThread() >= *p.count) return;
    const ContextPage page = p.first_pages[GridThread()];
    p.kv_indptr[GridThread()] = page.sequence * static_cast<int>(p.table_stride) + page.entry;
  }
};

struct WidenPages : PlainKernel<WidenPagesParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const int head_octets = kPageTokens * p.from.padded_dim / kOctet;
    const int page_octets = p.from.kv_heads * head_octets;
    const auto index = static_cast<int>(GridThread() / page_octets);
    if (index >= p.count) return;
    const auto in_page = static_cast<int>(GridThread() - int64_t{index} * page_octets);
    const ContextPage page = p.pages[index];
    const size_t from =
        size_t{p.page_tables[page.sequence * p.table_stride + page.entry]} * page_octets + in_page;
    const uint64_t keys = static_cast<const uint64_t*>(p.from.keys)[from];
    const uint64_t values = static_cast<const uint64_t*>(p.from.values)[from];
    const int kv_head = in_page / head_octets;
    Chunk widened_keys = Scaled(keys, ScaleOfHead(p.key_scales, kv_head));
    if (HasNaN(keys) || HasNaN(values)) widened_keys.words[0] = kTwoNaNs;
    static_cast<Chunk*>(p.to.keys)[GridThread()] = widened_keys;
    static_cast<Chunk*>(p.to.values)[GridThread()] =
        Scaled(values, ScaleOfHead(p.value_scales, kv_head));
  }

  static DEVICE bool HasNaN(uint64_t octet) { return HasFp8NaN(octet) || HasFp8NaN(octet >> 32); }

  static DEVICE Chunk Scaled(uint64_t octet, float scale) {
    Chunk chunk = WidenFp8Octet<Bf16>(octet, octet >> 32);
#pragma unroll
    for (uint32_t& word : chunk.words) {
      const Pair pair = Unpack<Bf16>(word);
      word = Pack<Bf16>(pair.low * scale, pair.high * scale);
    }
    return chunk;
  }
};

}  // namespace

void AddLibraryInputKernels(KernelTable& table) {
  Add<LocateContexts>(table);
  Add<WidenPages>(table);
}

}  // namespace shardwell::cuda

// Instantiates and launches FlashInfer's Hopper kernel for paged prefill, which follows
// FlashAttention-3.
#include <flashinfer/attention/hopper/default_params.cuh>
#include <flashinfer/attention/hopper/prefill_sm90.cuh>
#include <flashinfer/attention/hopper/variants.cuh>

#include "base/types.h"
#include "kernels/cuda/runtime/native/hopper_libraries.h"

namespace shardwell::cuda {
namespace {

using Element = cutlass::bfloat16_t;
using Params = flashinfer::BatchPrefillPagedParams<Element, Element, Element, int32_t>;

// The library's pointers are not const, though it only reads through them.
Element* Elements(const void* data) { return static_cast<Element*>(const_cast<void*>(data)); }
int32_t* Indexes(const int32_t* data) { return const_cast<int32_t*>(data); }

Params ParamsOf(const PrefillCall& call) {
  Params params{};
  params.q_ptr = Elements(call.queries);
  params.k_ptr = Elements(call.keys);
  params.v_ptr = Elements(call.values);
  params.o_ptr = Elements(call.out);
  params.work_indptr = Indexes(call.work.work_indptr);
  params.qo_tile_indices = Indexes(call.work.qo_tile_indices);
  params.head_indices = Indexes(call.work.head_indices);
  params.batch_indices = Indexes(call.work.batch_indices);
  params.qo_indptr = Indexes(call.work.qo_indptr);
  params.qo_lens = Indexes(call.work.qo_lens);
  params.kv_indptr = Indexes(call.work.kv_indptr);
  params.kv_lens = Indexes(call.work.kv_lens);
  params.kv_indices = Indexes(call.kv_indices);
  params.additional_params.sm_scale = call.sm_scale;
  params.q_stride_n = call.query_stride;
  params.o_stride_n = call.out_stride;
  params.q_stride_h = params.o_stride_h = call.head_dim;
  params.k_stride_n = params.v_stride_n = call.head_dim;
  params.k_stride_h = params.v_stride_h = kPageTokens * call.head_dim;
  params.k_page_stride = params.v_page_stride = call.kv_heads * params.k_stride_h;
  params.nnz_qo = call.tokens;
  params.num_qo_heads = call.query_heads;
  params.num_kv_heads = call.kv_heads;
  params.group_size = call.query_heads / call.kv_heads;
  params.page_size = kPageTokens;
  params.window_left = call.window_left;
  params.causal = true;
  return params;
}

// This is what BatchPrefillWithPagedKVCacheDispatched calls, with the same tiles. Going around it
// keeps the launch's error, and ties the tiles to the planner's. Layers without a window use the
// same instance, whose main loop is no different.
template <int kDim>
cudaError_t Launch(Params params, cudaStream_t stream) {
  using Traits = flashinfer::AttentionKernelTraits<
      /*USE_TMA_LOAD_KV=*/false, kDim, kDim, PrefillCall::kTileTokens, PrefillCall::TileKeys(kDim),
      /*NUM_STAGES_=*/2, Element, Element, Element, int32_t, flashinfer::StandardAttention>;
  return flashinfer::BatchPrefillWithPagedKVCacheKernelTraitsDispatched<
      Traits, /*LEFT_SLIDING_WINDOW=*/true, /*CAUSAL=*/true, /*SAME_SCHEDULE_FOR_ALL_HEADS=*/false>(
      params, stream);
}

}  // namespace

cudaError_t LaunchLibraryKernel(const PrefillCall& call, cudaStream_t stream) {
  if (call.head_dim == 128) return Launch<128>(ParamsOf(call), stream);
  if (call.head_dim == 256) return Launch<256>(ParamsOf(call), stream);
  return cudaErrorNotSupported;
}

}  // namespace shardwell::cuda

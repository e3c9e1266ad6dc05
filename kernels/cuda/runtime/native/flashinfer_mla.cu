// Instantiates and launches FlashInfer's Hopper kernel for multi-head latent attention.
#include <flashinfer/attention/mla_hopper.cuh>

#include "base/types.h"
#include "kernels/cuda/runtime/native/hopper_libraries.h"

namespace shardwell::cuda {
namespace {

using Element = __nv_bfloat16;

// The library's pointers are not const, though it only reads through most of them.
Element* Elements(const void* data) { return static_cast<Element*>(const_cast<void*>(data)); }
int32_t* Indexes(const int32_t* data) { return const_cast<int32_t*>(data); }

}  // namespace

cudaError_t LaunchLibraryKernel(const MlaCall& call, cudaStream_t stream) {
  flashinfer::MLAParams<Element, Element, Element, int32_t> params{};
  params.q_nope = params.final_o = Elements(call.queries);
  params.q_pe = Elements(call.rotated_queries);
  params.ckv = Elements(call.latents);
  params.kpe = Elements(call.rotated_keys);
  params.partial_o = Elements(call.partial_out);
  params.partial_lse = call.partial_lse;
  params.kv_indices = Indexes(call.kv_indices);
  const MlaWork& work = call.work;
  params.work_indptr = Indexes(work.work_indptr);
  params.q_indptr = Indexes(work.q_indptr);
  params.q_len = Indexes(work.q_len);
  params.kv_indptr = Indexes(work.kv_indptr);
  params.kv_len = Indexes(work.kv_len);
  params.q_start = Indexes(work.q_start);
  params.kv_start = Indexes(work.kv_start);
  params.kv_end = Indexes(work.kv_end);
  params.partial_indptr = Indexes(work.partial_indptr);
  params.merge_packed_offset_start = Indexes(work.merge_start);
  params.merge_packed_offset_end = Indexes(work.merge_end);
  params.merge_partial_packed_offset_start = Indexes(work.merge_partial_start);
  params.merge_partial_packed_offset_end = Indexes(work.merge_partial_end);
  params.merge_partial_stride = Indexes(work.merge_partial_stride);
  params.block_size = flashinfer::uint_fastdiv(kPageTokens);
  params.num_heads = flashinfer::uint_fastdiv(call.heads);
  params.q_nope_stride_n = params.o_stride_n = call.query_stride;
  params.q_nope_stride_h = params.o_stride_h = MlaCall::kLatentDim;
  params.q_pe_stride_n = call.rotated_stride;
  params.q_pe_stride_h = MlaCall::kRopeDim;
  params.ckv_stride_page = params.kpe_stride_page = call.page_stride;
  params.ckv_stride_n = MlaCall::kLatentDim;
  params.kpe_stride_n = MlaCall::kRopeDim;
  params.sm_scale = call.sm_scale;
  return flashinfer::mla::BatchMLAPageAttentionHopper<flashinfer::MaskMode::kCausal,
                                                      MlaCall::kLatentDim, MlaCall::kRopeDim>(
      params, call.cluster_blocks, call.clusters, stream);
}

}  // namespace shardwell::cuda

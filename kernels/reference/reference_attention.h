// The reference backend's KV pool, and its attention over that pool.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_ATTENTION_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_ATTENTION_H_

#include <memory>

#include "kernels/attention.h"
#include "kernels/buffer.h"
#include "kernels/kv_pool.h"

namespace shardwell {

// Returns a pool that keeps its pages in `memory`, which is host memory with
// `shape.Bytes(kPageTokens)` bytes for each page.
std::unique_ptr<KvPool> MakeReferenceKvPool(KvShape shape, Buffer memory);

// Returns attention kernels that work only on pools from MakeReferenceKvPool.
std::unique_ptr<AttentionKernels> MakeReferenceAttention();

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_ATTENTION_H_

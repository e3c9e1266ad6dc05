// How a forward pass finds its tokens and their KV. With a CPU backend, the device's memory is the
// host's.
#ifndef SHARDWELL_WORKER_STEP_KV_BINDING_H_
#define SHARDWELL_WORKER_STEP_KV_BINDING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace shardwell {

// One sequence of a batch.
struct BoundSequence {
  std::span<const std::vector<uint32_t>> pages;  // Its page table in each pool.
  int past_length = 0;
  std::span<const TokenId> tokens;  // The tokens to compute, from position past_length on.
  int stored = 0;  // So many of the first tokens have their KV already, and do not write it again.
  // An id other than 0 promises that the sequence is computed in order, with no token left out or
  // repeated, for as long as the binding stays bound.
  uint64_t id = 0;
  int32_t adapter_slot = kNoAdapter;
};

// The description of a batch in the device's memory: its tokens, positions and page tables. A
// forward pass reads it there, and so does a graph that was captured from the pass. Its addresses
// never change, and binding the next batch uploads only what differs.
class GpuKvBinding {
 public:
  // Call this once, before the first Bind. The binding has page tables for the first `pools` pools.
  absl::Status Allocate(Backend& backend, const BatchLimits& limits, int pools);

  // Describes a batch that is within the limits, and in which each sequence has a token.
  //
  // In steady decoding, the same sequences are bound again with one token each, and the binding
  // only advances their lengths by one. If a past_length then disagrees, the binding has gone stale
  // and should have been unbound, which fails a CHECK.
  void Bind(std::span<const BoundSequence> sequences);

  // Says that the lengths no longer hold. It frees nothing, and keeps the page tables.
  void Unbind() { bound_ = false; }

  // Unbinds, and makes the next Bind upload everything. After a failure, uploads may have been
  // lost.
  void Forget();

  bool bound() const { return bound_; }

  // Returns the batch, with the page tables of the first pool. The binding must be bound, so that
  // nothing reads stale lengths.
  const BatchView& view() const;
  // The batch's page tables in each pool, in the device's memory.
  std::span<const uint32_t* const> page_tables() const { return page_tables_; }
  // The positions that the batch computes for each sequence, in host memory.
  std::span<const Range> runs() const { return runs_; }
  // Each token's adapter slot, in host memory. It is empty if no token has an adapter.
  std::span<const int32_t> token_adapters() const { return token_adapters_; }

  // Graphs are captured for a few sizes of batch, called buckets. Returns the bucket of the bound
  // batch, or 0 if it is too large to need a graph. The batch is padded to its bucket with tokens
  // of kNoSequence.
  int bucket() const;
  // Returns every bucket that a batch of up to `tokens` tokens may get, the smallest first.
  std::vector<int> BucketsUpTo(int tokens) const;
  // Pads the bound batch further, so that it can run as a batch of this larger bucket.
  void PadTo(int bucket);

 private:
  // The page tables of one pool.
  struct Tables {
    Buffer memory;
    std::vector<std::vector<uint32_t>> uploaded;  // A host copy of what each row of `memory` holds.
  };

  // Whether `sequences` are the bound ones again, with one token each both times.
  bool IsSameDecodeBatch(std::span<const BoundSequence> sequences) const;
  // Uploads where each sequence's tokens are in the batch.
  void BindLayout(std::span<const BoundSequence> sequences);
  // Uploads row `row` of the tables from the first entry that differs.
  void UpdatePages(Tables& tables, size_t row, std::span<const uint32_t> pages);
  // Uploads an array that has an entry for each token, padded to the bucket.
  void UploadByToken(std::vector<int32_t> values, int32_t padding, const int32_t* to);

  Backend* backend_ = nullptr;
  BatchLimits limits_;
  int largest_bucket_ = 0;
  Buffer arrays_;               // It holds all the arrays of view_ but the page tables.
  std::vector<Tables> tables_;  // By pool.
  std::vector<const uint32_t*> page_tables_;  // The addresses of those.
  BatchView view_;
  std::vector<Range> runs_;
  std::vector<int32_t> token_adapters_;
  std::vector<uint64_t> ids_;  // The id of each bound sequence.
  bool bound_ = false;
};

// A rank's bindings. Each kind of forward pass has its own binding, and its own graphs. All start
// unbound.
struct GpuKvCacheSet {
  GpuKvBinding causal;      // For prefill, plain decode, and batches that mix them.
  GpuKvBinding decode_mtp;  // For decode batches that verify drafts.
  GpuKvBinding mtp;         // For the MTP module's own passes.

  void Reset() {
    for (GpuKvBinding* binding : {&causal, &decode_mtp, &mtp}) binding->Forget();
  }

  // Unbinds the model's two bindings after a step with drafts, which has advanced the sequences by
  // amounts that the bindings do not know. Nothing is freed or captured again.
  void ResetDecodeAfterMtp() {
    causal.Unbind();
    decode_mtp.Unbind();
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_KV_BINDING_H_

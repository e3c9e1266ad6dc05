// How a forward pass finds its KV. On the CPU, "device" memory is host memory.
#ifndef SHARDWELL_WORKER_STEP_KV_BINDING_H_
#define SHARDWELL_WORKER_STEP_KV_BINDING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace shardwell {

struct BoundSequence {
  std::span<const uint32_t> pages;
  int past_length = 0;
  std::span<const TokenId> tokens;  // To compute, from position past_length on.
  std::span<const uint32_t> window_pages;
  int stored = 0;   // The first tokens, whose KV is there already and is not written.
  uint64_t id = 0;  // Unless 0, it names one sequence for as long as that is computed in order.
};

// The device-resident view that a pass, or a graph captured from it, reads: page tables, lengths,
// and the bucket that they were sized for. Its addresses never change. It is updated by deltas, and
// never by copying KV.
class GpuKvBinding {
 public:
  // Once, before the first Bind.
  absl::Status Allocate(Backend& backend, const BatchLimits& limits, bool has_window = false);

  // Uploads the lengths, and those entries of the page tables that differ from what is there.
  // The batch is within the limits, and each sequence has a token. If the same sequences are still
  // bound, with one token each then and now, their lengths are only advanced by one.
  void Bind(std::span<const BoundSequence> sequences);

  // Its lengths no longer hold. Frees nothing, and keeps the page tables for the next Bind.
  void Unbind() { bound_ = false; }

  // The same, and the next Bind uploads everything: after a failure, uploads may have been lost.
  void Forget();

  bool bound() const { return bound_; }

  // Only while bound, so that nothing reads stale lengths.
  const BatchView& view() const;
  // Each sequence's positions, in host memory.
  std::span<const Range> runs() const { return runs_; }
  // The tokens that a graph for this batch is captured with; 0 if it has too many to need one. The
  // arrays by token are padded that far, with tokens of kNoSequence.
  int bucket() const;
  // Every bucket that a batch of up to `tokens` tokens may get, smallest first.
  std::vector<int> BucketsUpTo(int tokens) const;
  // Pads the bound batch further, so that it can run as a batch of this larger bucket.
  void PadTo(int bucket);

  // Page-table entries uploaded so far.
  size_t uploaded_pages() const { return pages_.entries + window_pages_.entries; }

 private:
  struct Tables {
    Buffer memory;
    std::vector<std::vector<uint32_t>> rows;  // What it holds.
    size_t entries = 0;
  };

  void UpdatePages(Tables& tables, size_t row, std::span<const uint32_t> pages);
  bool Continues(std::span<const BoundSequence> sequences) const;
  void BindRuns(std::span<const BoundSequence> sequences);
  void UploadByToken(std::vector<int32_t> values, int32_t padding, const int32_t* to);

  Backend* backend_ = nullptr;
  BatchLimits limits_;
  int largest_bucket_ = 0;
  Buffer lengths_;  // Token ids, positions, sequences by token, their count, and sequence starts.
  Tables pages_;
  Tables window_pages_;
  BatchView view_;
  std::vector<Range> runs_;
  std::vector<uint64_t> ids_;
  bool bound_ = false;
};

// A worker's bindings, one for each compile cache. All start unbound.
struct GpuKvCacheSet {
  GpuKvBinding causal;      // Prefill, plain decode and mixed batches.
  GpuKvBinding decode_mtp;  // The pass that verifies drafted blocks.
  GpuKvBinding mtp;         // A drafting model's own pass.

  void Reset() {
    for (GpuKvBinding* binding : {&causal, &decode_mtp, &mtp}) binding->Forget();
  }

  // Drops the decode bindings once a drafted block has advanced the past length by an amount that
  // they do not know. Frees and recaptures nothing.
  void ResetDecodeAfterMtp() {
    causal.Unbind();
    decode_mtp.Unbind();
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_KV_BINDING_H_

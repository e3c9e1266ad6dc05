// What the sampling kernels share: keys that order tokens, Gumbel noise, and a thread block's
// passes over one row of logits.
#ifndef SHARDWELL_KERNELS_CUDA_SAMPLING_ROW_LOGITS_H_
#define SHARDWELL_KERNELS_CUDA_SAMPLING_ROW_LOGITS_H_

#include <cmath>
#include <cstdint>

#include "base/mix.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/sampling/sample_params.h"

namespace shardwell::cuda {

// A token and its value, packed into an integer that is greater for a higher value and, among equal
// values, for a lower token id. Zero is below the key of every token.
using TokenKey = uint64_t;

// Maps a float to an unsigned integer with the same order.
DEVICE uint32_t OrderedBits(float value) {
  const uint32_t bits = BitsOf(value + 0.0F);  // The addition turns -0 into 0.
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}
DEVICE TokenKey KeyOf(float value, TokenId token) {
  return uint64_t{OrderedBits(value)} << 32 | ~static_cast<uint32_t>(token);
}
DEVICE TokenId TokenIn(TokenKey token_key) {
  return static_cast<TokenId>(~static_cast<uint32_t>(token_key));
}
DEVICE float ValueIn(TokenKey token_key) {
  const auto bits = static_cast<uint32_t>(token_key >> 32);
  return FloatOf(bits >> 31 != 0 ? bits & 0x7FFFFFFF : ~bits);
}

// Returns Gumbel noise, -log(-log(u)), where u is the uniform number that the host's Noise() makes
// from the same bits. The largest results come from u near 1, where a float holds 1 - u more
// precisely, so the upper half is computed from that.
DEVICE float Gumbel(uint64_t bits) {
  const bool high = bits >> 63 != 0;
  const float tail = (static_cast<float>((high ? ~bits : bits) >> 12) + 0.5F) * 0x1p-52F;
  return -logf(high ? -log1pf(-tail) : -logf(tail));
}

// Returns an upper bound on Gumbel(bits) that is much cheaper to compute. Each leading one of
// `bits` halves 1 - u, which adds about log(2), and that is less than 0.7.
DEVICE float GumbelBound(uint64_t bits) {
  return 0.7F * static_cast<float>(LeadingZeros(~bits) + 1);
}

// The base of a kernel that has a thread block for each row. An object holds one thread's state.
// All threads of the thread block call each method together, except ForEach and ThreadBestBelow,
// which have no barrier.
class RowLogits {
 public:
  static constexpr int kThreads = kLanes * kLanes;
  struct Shared {
    // The first three arrays are scratch space for reductions, with one element for each warp.
    TokenKey keys[kLanes];
    float floats[kLanes];
    int counts[kLanes];
    int bins[kThreads];  // This is the histogram of KthHighest.
  };

 protected:
  DEVICE RowLogits(const SampleInputs& p, Shared& shared)
      : p_(p),
        shared_(shared),
        row_(p.rows[BlockIndex()]),
        logits_(RowOf<float>(p.logits, BlockIndex())) {}

  // Returns the highest logit, counting the columns past `vocab`, or infinity if any logit is not
  // finite. It sets `thread_best` to the thread's likeliest token.
  DEVICE float Scan(TokenKey& thread_best) const {
    float max_logit = -INFINITY;
    const int vocab = row_.vocab;
    thread_best = 0;
    ForEach(p_.first_token + p_.logits.cols, [&](TokenId token, float value) {
      max_logit = fmaxf(max_logit, fabsf(value) < INFINITY ? value : INFINITY);
      if (token < vocab) thread_best = Highest()(thread_best, KeyOf(value, token));
    });
    return ReduceBlock(max_logit, shared_.floats, Highest());
  }

  DEVICE bool has_edits() const { return row_.biases.begin < row_.bans.end; }

  // Applies the row's edits and its mask. Takes the thread's likeliest token before them, and
  // returns that after them.
  DEVICE TokenKey Adjust(TokenKey thread_best) {
    if (has_edits()) ApplyEdits();
    mask_ = row_.mask;
    return has_edits() || mask_ >= 0 ? ThreadBestBelow(~TokenKey{0}) : thread_best;
  }

  // Calls visit(token, logit) for the thread's part of the tokens below `end`. A token that `mask_`
  // forbids gets minus infinity. Logits are read four at a time, which is safe because rows are
  // padded to whole chunks.
  template <typename Visit>
  DEVICE void ForEach(int end, Visit visit) const {
    const int count = Min(end - p_.first_token, p_.logits.cols);
    const auto* chunks = reinterpret_cast<const Chunk*>(logits_);
    const auto load = [&](int i) { return 4 * i < count ? chunks[i] : Chunk{}; };
    Chunk next = load(ThreadIndex());
    for (int i = ThreadIndex(); 4 * i < count; i += kThreads) {
      const Chunk chunk = next;
      next = load(i + kThreads);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (4 * i + j >= count) break;
        const TokenId token = p_.first_token + 4 * i + j;
        const bool allowed = mask_ < 0 || (p_.masks[mask_ + (token >> 3)] >> (token & 7) & 1) != 0;
        visit(token, allowed ? FloatOf(chunk.words[j]) : -INFINITY);
      }
    }
  }

  // Calls visit(edit, logit) for the thread's part of `edits`, and then waits for all threads. It
  // leaves out the edits of other ranks' tokens.
  template <typename Visit>
  DEVICE void ForEachEdit(Range edits, Visit visit) const {
    for (int i = edits.begin + ThreadIndex(); i < edits.end; i += kThreads) {
      const int column = p_.edits[i].token - p_.first_token;
      if (column >= 0 && column < p_.logits.cols) visit(p_.edits[i], logits_[column]);
    }
    SyncBlock();
  }

  // Saves the logits that have edits, and then applies the biases, penalties and bans in place, as
  // AdjustLogits does on the host.
  DEVICE void ApplyEdits() const {
    const float penalty = row_.repetition_penalty;
    ForEachEdit({row_.biases.begin, row_.bans.end}, [](LogitEdit& e, float& x) { e.raw = x; });
    ForEachEdit(row_.biases, [](LogitEdit& e, float& x) { AtomicAdd(&x, e.amount); });
    ForEachEdit(row_.penalties, [penalty](LogitEdit& e, float& x) {
      x = (x > 0 ? x / penalty : x * penalty) - e.amount;
    });
    ForEachEdit(row_.bans, [](LogitEdit& /*e*/, float& x) { x = -INFINITY; });
  }

  DEVICE void UndoEdits() const {
    ForEachEdit({row_.biases.begin, row_.bans.end}, [](LogitEdit& e, float& x) { x = e.raw; });
  }

  // Returns the greatest key below `bound` among the thread's tokens, or zero if there is none.
  DEVICE TokenKey ThreadBestBelow(TokenKey bound) const {
    TokenKey best = 0;
    ForEach(row_.vocab, [&](TokenId token, float value) {
      if (const TokenKey token_key = KeyOf(value, token); token_key < bound) {
        best = Highest()(best, token_key);
      }
    });
    return best;
  }

  // Returns the exclusive prefix sum of `count` over the thread block.
  DEVICE int ExclusivePrefixSum(int count) const {
    int before = 0;
    for (int mask = 1; mask < kLanes; mask *= 2) {
      const int other = ShuffleXor(count, mask);
      if ((Lane() & mask) != 0) before += other;
      count += other;
    }
    if (Lane() == 0) shared_.counts[Warp()] = count;
    SyncBlock();
    return before + ReduceLanes(Lane() < Warp() ? shared_.counts[Lane()] : 0, kLanes, Sum());
  }

  // Returns OrderedBits of the `wanted`-th highest logit, which must exist. Each round counts the
  // logits in [low, high] into a histogram with a bin for each thread, highest first, and narrows
  // the range to the bin that has the wanted one.
  //
  // Every thread has a token at least as high as the lowest of the threads' best tokens. So if
  // `wanted` is at most kThreads, the range can start there, and most tokens are never counted.
  DEVICE uint32_t KthHighest(int wanted, TokenKey thread_best, TokenKey best) const {
    auto high = static_cast<uint32_t>(best >> 32);
    auto low = static_cast<uint32_t>(~ReduceBlock(~thread_best, shared_.keys, Highest()) >> 32);
    if (wanted > kThreads) low = 0;
    while (low < high) {
      const int shift = 64 - LeadingZeros((high - low) / kThreads);
      shared_.bins[ThreadIndex()] = 0;
      SyncBlock();
      ForEach(row_.vocab, [&](TokenId /*token*/, float value) {
        const uint32_t key = OrderedBits(value);
        if (key >= low && key <= high) AtomicAdd(&shared_.bins[(high - key) >> shift], 1);
      });
      SyncBlock();
      const int before = ExclusivePrefixSum(shared_.bins[ThreadIndex()]);
      // Find the last bin that has fewer than `wanted` logits before it, together with that number.
      const uint64_t candidate = before < wanted ? uint64_t{1} * ThreadIndex() << 32 | before : 0;
      const uint64_t found = ReduceBlock(candidate, shared_.keys, Highest());
      wanted -= static_cast<int>(found & 0xFFFFFFFF);
      high -= static_cast<uint32_t>(found >> 32) << shift;
      if ((high - low) >> shift != 0) low = high - ((1U << shift) - 1);
    }
    return high;
  }

  const SampleInputs& p_;
  Shared& shared_;
  const DeviceSampleRow& row_;
  float* const logits_;
  // The offset of the token mask that ForEach applies, or -1. It is applied as logits are read, so
  // that they stay unchanged for the logprobs.
  int mask_ = -1;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_SAMPLING_ROW_LOGITS_H_

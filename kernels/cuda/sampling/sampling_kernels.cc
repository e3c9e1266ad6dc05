// The kernel that samples tokens and computes logprobs, with one thread block for each row. It
// samples by the Gumbel-max trick, so nothing is sorted, and every sum has a fixed order.
#include "base/mix.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/sampling/sample_params.h"

namespace shardwell::cuda {
namespace {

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

// An object holds one thread's state. All threads of the thread block call each method together,
// except ForEach and ThreadBestBelow, which have no barrier.
class Sampler {
 public:
  using Params = SampleParams;
  static constexpr int kThreads = kLanes * kLanes;
  struct Shared {
    // The first three arrays are scratch space for reductions, with one element for each warp.
    TokenKey keys[kLanes];
    float floats[kLanes];
    int counts[kLanes];
    int bins[kThreads];  // This is the histogram of KthHighest.
  };

  static DEVICE void Run(const Params& p, Shared& shared) { Sampler(p, shared).Process(); }

 private:
  DEVICE Sampler(const Params& p, Shared& shared)
      : p_(p),
        shared_(shared),
        row_(p.rows[BlockIndex()]),
        logits_(RowOf<float>(p.logits, BlockIndex())) {}

  // Chooses the row's token, and writes it and the logprobs. The token is -1 if any logit is not
  // finite, or if no token is allowed.
  DEVICE void Process() {
    TokenValue* results = p_.results + row_.result;
    TokenKey thread_best = 0;
    // This becomes the highest logit, counting the columns past `vocab`, or infinity if any logit
    // is not finite.
    float max_logit = -INFINITY;
    const int vocab = row_.vocab;
    ForEach(p_.logits.cols, [&](TokenId token, float value) {
      max_logit = fmaxf(max_logit, fabsf(value) < INFINITY ? value : INFINITY);
      if (token < vocab) thread_best = Highest()(thread_best, KeyOf(value, token));
    });
    max_logit = ReduceBlock(max_logit, shared_.floats, Highest());
    TokenId token = max_logit < INFINITY ? row_.given : -1;
    if (max_logit < INFINITY && token < 0) {
      const bool edited = row_.biases.begin < row_.bans.end;
      if (edited) ApplyEdits();
      mask_ = row_.mask;
      token = Draw(edited || mask_ >= 0 ? ThreadBestBelow(~TokenKey{0}) : thread_best);
      mask_ = -1;
      if (edited && row_.logprobs >= 0) UndoEdits();
    }
    if (ThreadIndex() == 0) results[0] = {token, 0};
    if (token >= 0 && row_.logprobs >= 0) WriteLogprobs(token, max_logit, thread_best, results);
  }

  // Calls visit(token, logit) for the thread's share of the first `count` logits. A token that
  // `mask_` forbids gets minus infinity. Logits are read four at a time, which is safe because rows
  // are padded to whole chunks.
  template <typename Visit>
  DEVICE void ForEach(int count, Visit visit) const {
    const auto* chunks = reinterpret_cast<const Chunk*>(logits_);
    const auto load = [&](int i) { return 4 * i < count ? chunks[i] : Chunk{}; };
    Chunk next = load(ThreadIndex());
    for (int i = ThreadIndex(); 4 * i < count; i += kThreads) {
      const Chunk chunk = next;
      next = load(i + kThreads);
      // A mask has one bit for each token, so each of its bytes covers two chunks.
      const int allowed = mask_ < 0 ? 0xF : p_.masks[mask_ + i / 2] >> i % 2 * 4;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (4 * i + j < count) {
          visit(4 * i + j, (allowed >> j & 1) != 0 ? FloatOf(chunk.words[j]) : -INFINITY);
        }
      }
    }
  }

  // Calls visit(edit, logit) for the thread's share of `edits`, and then waits for all threads.
  template <typename Visit>
  DEVICE void ForEachEdit(Range edits, Visit visit) const {
    for (int i = edits.begin + ThreadIndex(); i < edits.end; i += kThreads) {
      visit(p_.edits[i], logits_[p_.edits[i].token]);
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

  // Samples a token, or returns -1 if the best logit is not finite. `thread_best` is the thread's
  // likeliest token.
  //
  // Top-p is applied by rejection, so it needs no threshold. If the tokens that are likelier than
  // the winner already have top_p of the mass, then the winner and all less likely tokens are
  // excluded, and the same noise is tried again.
  DEVICE TokenId Draw(TokenKey thread_best) const {
    const TokenKey best = ReduceBlock(thread_best, shared_.keys, Highest());
    if (!(fabsf(ValueIn(best)) < INFINITY)) return -1;
    if (row_.inverse_temperature == 0) return TokenIn(best);
    // Only tokens whose key is at least this may be drawn.
    TokenKey min_key = row_.top_k > 0 ? uint64_t{KthHighest(thread_best, best)} << 32 : 0;
    const float top_p_mass = row_.top_p < 1 ? row_.top_p * MassFrom(min_key, best) : 0;
    while (true) {
      const TokenId winner = GumbelMax(min_key, best);
      if (row_.top_p >= 1 || winner == TokenIn(best)) return winner;
      min_key = KeyOf(logits_[winner], winner) + 1;
      if (MassFrom(min_key, best) < top_p_mass) return winner;
    }
  }

  // Returns the total probability, at the row's temperature, of the tokens whose key is at least
  // `min_key`. The unit is the probability of `best`.
  DEVICE float MassFrom(TokenKey min_key, TokenKey best) const {
    const float scale = row_.inverse_temperature * kLog2E;
    float mass = 0;
    ForEach(row_.vocab, [&](TokenId token, float value) {
      if (KeyOf(value, token) >= min_key) mass += Exp2((value - ValueIn(best)) * scale);
    });
    return ReduceBlock(mass, shared_.floats, Sum());
  }

  // Returns the token with the highest scaled logit plus Gumbel noise, among those that pass min-p
  // and whose key is at least `min_key`.
  DEVICE TokenId GumbelMax(TokenKey min_key, TokenKey best) const {
    const uint64_t key = row_.noise_key;
    const float scale = row_.inverse_temperature;
    const float log_min_p = row_.log_min_p;
    TokenKey winner = KeyOf(Gumbel(Mix(key, TokenIn(best))), TokenIn(best));
    ForEach(row_.vocab, [&](TokenId token, float value) {
      const float scaled = (value - ValueIn(best)) * scale;
      if (KeyOf(value, token) < min_key || scaled < log_min_p) return;
      const uint64_t bits = Mix(key, token);
      if (scaled + GumbelBound(bits) < ValueIn(winner)) return;
      winner = Highest()(winner, KeyOf(scaled + Gumbel(bits), token));
    });
    return TokenIn(ReduceBlock(winner, shared_.keys, Highest()));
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

  // Returns OrderedBits of the top_k-th highest logit. Each round counts the logits in [low, high]
  // into a histogram with a bin for each thread, highest first, and narrows the range to the bin
  // that has the wanted one.
  //
  // Every thread has a token at least as high as the lowest of the threads' best tokens. So if
  // top_k is at most kThreads, the range can start there, and most tokens are never counted.
  DEVICE uint32_t KthHighest(TokenKey thread_best, TokenKey best) const {
    int wanted = row_.top_k;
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

  // Writes the chosen token's logprob and the top logprobs, from the unedited logits. Each round
  // takes the best of the threads' candidates, and only the thread that had it looks for a new one.
  DEVICE void WriteLogprobs(TokenId chosen, float max_logit, TokenKey thread_best,
                            TokenValue* results) const {
    float mass = 0;
    ForEach(p_.logits.cols,
            [&](TokenId /*token*/, float value) { mass += Exp2((value - max_logit) * kLog2E); });
    const float log_mass = logf(ReduceBlock(mass, shared_.floats, Sum()));
    if (ThreadIndex() == 0) results[0].value = logits_[chosen] - max_logit - log_mass;
    for (int i = 1; i <= row_.logprobs; ++i) {
      if (ReduceBlock(thread_best, shared_.keys, Highest()) != thread_best) continue;
      results[i] = {TokenIn(thread_best), ValueIn(thread_best) - max_logit - log_mass};
      if (i < row_.logprobs) thread_best = ThreadBestBelow(thread_best);
    }
  }

  const Params& p_;
  Shared& shared_;
  const DeviceSampleRow& row_;
  float* const logits_;
  // The offset of the token mask that ForEach applies, or -1. It is applied as logits are read, so
  // that they stay unchanged for the logprobs.
  int mask_ = -1;
};

}  // namespace

void AddSampleKernel(KernelTable& table) { Add<Sampler>(table); }

}  // namespace shardwell::cuda

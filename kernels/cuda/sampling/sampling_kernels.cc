// Sampling and logprobs, a block for each row. Nothing is sorted, and every sum has a fixed order.
#include "base/mix.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/sampling/sample_params.h"

namespace shardwell::cuda {
namespace {

// A token and its value, as an integer that is higher for the likelier. 0 is below every token.
using Ranked = uint64_t;

DEVICE uint32_t Ordered(float value) {
  const uint32_t bits = BitsOf(value + 0.0F);  // Which turns -0 into 0.
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}
DEVICE Ranked RankOf(float value, TokenId token) {
  return uint64_t{Ordered(value)} << 32 | ~static_cast<uint32_t>(token);
}
DEVICE TokenId TokenIn(Ranked ranked) {
  return static_cast<TokenId>(~static_cast<uint32_t>(ranked));
}
DEVICE float ValueIn(Ranked ranked) {
  const auto bits = static_cast<uint32_t>(ranked >> 32);
  return FloatOf(bits >> 31 != 0 ? bits & 0x7FFFFFFF : ~bits);
}

// -log(-log(Noise())) from the same bits. Near 1, where it matters, a float holds 1 - noise better.
DEVICE float Gumbel(uint64_t bits) {
  const bool high = bits >> 63 != 0;
  const float near = (static_cast<float>((high ? ~bits : bits) >> 12) + 0.5F) * 0x1p-52F;
  return -logf(high ? -log1pf(-near) : -logf(near));
}

// More than Gumbel(bits), and much cheaper.
DEVICE float GumbelBound(uint64_t bits) {
  return 0.7F * static_cast<float>(LeadingZeros(~bits) + 1);
}

class Sampler {
 public:
  using Params = SampleParams;
  static constexpr int kThreads = kLanes * kLanes;
  struct Shared {
    Ranked ranks[kLanes];
    float floats[kLanes];
    int counts[kLanes];
    int bins[kThreads];
  };

  static DEVICE void Run(const Params& p, Shared& shared) { Sampler(p, shared).Process(); }

 private:
  DEVICE Sampler(const Params& p, Shared& shared)
      : p_(p),
        shared_(shared),
        row_(p.rows[BlockIndex()]),
        logits_(RowOf<float>(p.logits, BlockIndex())) {}

  DEVICE void Process() {
    TokenValue* results = p_.results + row_.result;
    Ranked own = 0;
    float highest = -INFINITY;  // Padding included; infinite if a logit is not finite.
    const int vocab = row_.vocab;
    ForEach(p_.logits.cols, [&](TokenId token, float value) {
      highest = fmaxf(highest, fabsf(value) < INFINITY ? value : INFINITY);
      if (token < vocab) own = Highest()(own, RankOf(value, token));
    });
    highest = ReduceBlock(highest, shared_.floats, Highest());
    TokenId token = highest < INFINITY ? row_.given : -1;
    if (highest < INFINITY && token < 0) {
      const bool edited = row_.biases.begin < row_.bans.end;
      if (edited) Edit();
      mask_ = row_.mask;
      token = Draw(edited || mask_ >= 0 ? OwnBestBelow(~Ranked{0}) : own);
      mask_ = -1;
      if (edited && row_.logprobs >= 0) UndoEdits();
    }
    if (ThreadIndex() == 0) results[0] = {token, 0};
    if (token >= 0 && row_.logprobs >= 0) WriteLogprobs(token, highest, own, results);
  }

  // Visits the thread's share of the first `count` logits. Rows are padded to whole chunks.
  template <typename Visit>
  DEVICE void ForEach(int count, Visit visit) const {
    const auto* chunks = reinterpret_cast<const Chunk*>(logits_);
    const auto load = [&](int i) { return 4 * i < count ? chunks[i] : Chunk{}; };
    Chunk next = load(ThreadIndex());
    for (int i = ThreadIndex(); 4 * i < count; i += kThreads) {
      const Chunk chunk = next;
      next = load(i + kThreads);
      const int allowed = mask_ < 0 ? 0xF : p_.masks[mask_ + i / 2] >> i % 2 * 4;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (4 * i + j < count)
          visit(4 * i + j, (allowed >> j & 1) != 0 ? FloatOf(chunk.words[j]) : -INFINITY);
      }
    }
  }

  template <typename Visit>
  DEVICE void ForEachEdit(Range edits, Visit visit) const {
    for (int i = edits.begin + ThreadIndex(); i < edits.end; i += kThreads) {
      visit(p_.edits[i], logits_[p_.edits[i].token]);
    }
    SyncBlock();
  }

  // As AdjustLogits.
  DEVICE void Edit() const {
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

  DEVICE Ranked OwnBestBelow(Ranked bound) const {
    Ranked best = 0;
    ForEach(row_.vocab, [&](TokenId token, float value) {
      if (const Ranked ranked = RankOf(value, token); ranked < bound)
        best = Highest()(best, ranked);
    });
    return best;
  }

  // `own` is the thread's likeliest token. Top-p needs no threshold: a winner that lies beyond it
  // is struck out, with all that are less likely, and the same noise is tried again.
  DEVICE TokenId Draw(Ranked own) const {
    const Ranked best = ReduceBlock(own, shared_.ranks, Highest());
    if (!(fabsf(ValueIn(best)) < INFINITY)) return -1;
    if (row_.inverse_temperature == 0) return TokenIn(best);
    Ranked least = row_.top_k > 0 ? uint64_t{KthHighest(own, best)} << 32 : 0;
    const float allowed = row_.top_p < 1 ? row_.top_p * MassFrom(least, best) : 0;
    while (true) {
      const TokenId winner = GumbelMax(least, best);
      if (row_.top_p >= 1 || winner == TokenIn(best)) return winner;
      least = RankOf(logits_[winner], winner) + 1;
      if (MassFrom(least, best) < allowed) return winner;
    }
  }

  DEVICE float MassFrom(Ranked least, Ranked best) const {
    const float scale = row_.inverse_temperature * kLog2E;
    float mass = 0;
    ForEach(row_.vocab, [&](TokenId token, float value) {
      if (RankOf(value, token) >= least) mass += Exp2((value - ValueIn(best)) * scale);
    });
    return ReduceBlock(mass, shared_.floats, Sum());
  }

  DEVICE TokenId GumbelMax(Ranked least, Ranked best) const {
    const uint64_t key = row_.noise_key;
    const float scale = row_.inverse_temperature;
    const float log_min_p = row_.log_min_p;
    Ranked winner = RankOf(Gumbel(Mix(key, TokenIn(best))), TokenIn(best));
    ForEach(row_.vocab, [&](TokenId token, float value) {
      const float scaled = (value - ValueIn(best)) * scale;
      if (RankOf(value, token) < least || scaled < log_min_p) return;
      const uint64_t bits = Mix(key, token);
      if (scaled + GumbelBound(bits) < ValueIn(winner)) return;
      winner = Highest()(winner, RankOf(scaled + Gumbel(bits), token));
    });
    return TokenIn(ReduceBlock(winner, shared_.ranks, Highest()));
  }

  // The sum of `count` over the threads before this one.
  DEVICE int CountBefore(int count) const {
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

  // The Ordered value of the top_k-th token, by histograms over a narrowing range. Each thread has
  // a token at least as high as the lowest of their bests, which spares most tokens the counting.
  DEVICE uint32_t KthHighest(Ranked own, Ranked best) const {
    int wanted = row_.top_k;
    auto high = static_cast<uint32_t>(best >> 32);
    auto low = static_cast<uint32_t>(~ReduceBlock(~own, shared_.ranks, Highest()) >> 32);
    if (wanted > kThreads) low = 0;
    while (low < high) {
      const int shift = 64 - LeadingZeros((high - low) / kThreads);
      shared_.bins[ThreadIndex()] = 0;
      SyncBlock();
      ForEach(row_.vocab, [&](TokenId /*token*/, float value) {
        const uint32_t key = Ordered(value);
        if (key >= low && key <= high) AtomicAdd(&shared_.bins[(high - key) >> shift], 1);
      });
      SyncBlock();
      const int before = CountBefore(shared_.bins[ThreadIndex()]);
      const uint64_t mine = before < wanted ? uint64_t{1} * ThreadIndex() << 32 | before : 0;
      const uint64_t found = ReduceBlock(mine, shared_.ranks, Highest());
      wanted -= static_cast<int>(found & 0xFFFFFFFF);
      high -= static_cast<uint32_t>(found >> 32) << shift;
      if ((high - low) >> shift != 0) low = high - ((1U << shift) - 1);
    }
    return high;
  }

  // Only the thread that had the last of the likeliest tokens looks for its next.
  DEVICE void WriteLogprobs(TokenId chosen, float highest, Ranked own, TokenValue* results) const {
    float mass = 0;
    ForEach(p_.logits.cols,
            [&](TokenId /*token*/, float value) { mass += Exp2((value - highest) * kLog2E); });
    const float log_mass = logf(ReduceBlock(mass, shared_.floats, Sum()));
    if (ThreadIndex() == 0) results[0].value = logits_[chosen] - highest - log_mass;
    for (int i = 1; i <= row_.logprobs; ++i) {
      if (ReduceBlock(own, shared_.ranks, Highest()) != own) continue;
      results[i] = {TokenIn(own), ValueIn(own) - highest - log_mass};
      if (i < row_.logprobs) own = OwnBestBelow(own);
    }
  }

  const Params& p_;
  Shared& shared_;
  const DeviceSampleRow& row_;
  float* const logits_;
  int mask_ = -1;  // Applied as logits are read, so that they stay as they are for logprobs.
};

}  // namespace

void AddSampleKernel(KernelTable& table) { Add<Sampler>(table); }

}  // namespace shardwell::cuda

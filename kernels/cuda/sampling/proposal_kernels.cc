// Sampling without gathering the logits. Each rank sums up its share of the vocabulary in a
// Proposal, the ranks exchange those, and each decides alike. A token is decided only if it is
// certainly the one that the sampling kernel would draw from the whole row, so this changes no
// token, at any number of ranks.
#include <cmath>

#include "base/mix.h"
#include "kernels/cuda/sampling/row_logits.h"

namespace shardwell::cuda {
namespace {

// The two ways to sample round differently. A score (a scaled logit plus noise) that can win
// differs by about 1e-5 between them, and a sum of probabilities by at most 3e-5 of the whole.
// Comparisons that are closer than these margins are left undecided.
constexpr float kScoreMargin = 1e-3F;
constexpr float kMassMargin = 2e-4F;

class Proposer : public RowLogits {
 public:
  using Params = ProposeParams;
  static constexpr int kBlocks = 1;

  static DEVICE void Run(const Params& p, Shared& shared) {
    Proposer(p.inputs, shared).Process(p.proposals[BlockIndex()]);
  }

 private:
  DEVICE Proposer(const SampleInputs& inputs, Shared& shared) : RowLogits(inputs, shared) {}

  DEVICE void Process(Proposal& out) {
    if (!TakesProposals(row_)) return;
    TokenKey thread_best;
    const bool is_finite = Scan(thread_best) < INFINITY;
    thread_best = Adjust(thread_best);
    const TokenKey best = ReduceBlock(thread_best, shared_.keys, Highest());
    if (ThreadIndex() == 0) {
      out.best = best;
      out.is_finite = is_finite ? 1 : 0;
      out.count = 0;
      out.cutoff = -INFINITY;
    }
    SyncBlock();
    const bool can_sample = is_finite && best != 0 && fabsf(ValueIn(best)) < INFINITY;
    if (can_sample && row_.inverse_temperature != 0) ListTokens(thread_best, best, out);
    if (has_edits()) UndoEdits();
  }

  // Fills in the list and the tail.
  DEVICE void ListTokens(TokenKey thread_best, TokenKey best, Proposal& out) const {
    const int tokens = Min(row_.vocab - p_.first_token, p_.logits.cols);
    const float cutoff =
        tokens > kProposedTokens
            ? ValueIn(uint64_t{KthHighest(kProposedTokens + 1, thread_best, best)} << 32)
            : -INFINITY;
    const uint64_t noise_key = row_.noise_key;
    const float scale = row_.inverse_temperature;
    float mass = 0;
    // These are the best score among the thread's part of the tail, and its second best.
    TokenKey winner = KeyOf(-INFINITY, 0);
    float runner_up = -INFINITY;
    ForEach(row_.vocab, [&](TokenId token, float value) {
      if (value > cutoff) out.tokens[AtomicAdd(&out.count, 1)] = {token, value};
      if (value > cutoff || value == -INFINITY) return;
      const float scaled = (value - ValueIn(best)) * scale;
      mass += Exp2(scaled * kLog2E);
      const uint64_t bits = Mix(noise_key, token);
      if (scaled + GumbelBound(bits) < ValueIn(winner) - kScoreMargin) return;
      const float score = scaled + Gumbel(bits);
      runner_up = fmaxf(runner_up, fminf(score, ValueIn(winner)));
      winner = Highest()(winner, KeyOf(score, token));
    });
    mass = ReduceBlock(mass, shared_.floats, Sum());
    const TokenKey tail_winner = ReduceBlock(winner, shared_.keys, Highest());
    runner_up =
        ReduceBlock(winner == tail_winner ? runner_up : ValueIn(winner), shared_.floats, Highest());
    // A tail whose scores all overflow to minus infinity cannot be sampled.
    if (ThreadIndex() == 0 && ValueIn(tail_winner) > -INFINITY) {
      out.cutoff = cutoff;
      out.tail_mass = mass;
      out.tail_winner = {TokenIn(tail_winner), logits_[TokenIn(tail_winner) - p_.first_token]};
      out.is_close = runner_up >= ValueIn(tail_winner) - kScoreMargin ? 1 : 0;
    }
    SyncBlock();
  }
};

// Each thread judges some of the listed tokens, or a rank's tail. The winner is the one with the
// highest score that the row's filters do not certainly drop.
class Decider {
 public:
  using Params = DecideParams;
  static constexpr int kThreads = 512;
  static constexpr int kBlocks = 1;
  static constexpr int kMaxTokens = kMaxProposingRanks * kProposedTokens;

  struct Shared {
    // All ranks' listed tokens, and their probabilities in units of the likeliest token's.
    TokenKey keys[kMaxTokens];
    float masses[kMaxTokens];
    // These are scratch space for reductions, with one element for each warp.
    TokenKey warp_keys[kThreads / kLanes];
    float warp_floats[kThreads / kLanes];
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    const DeviceSampleRow& row = p.rows[BlockIndex()];
    const TokenId token = TakesProposals(row) ? Decider(p, row, shared).Decide() : kUndecided;
    if (ThreadIndex() == 0) p.results[row.result] = {token, 0};
  }

 private:
  enum class Verdict : uint8_t { kKept, kDropped, kUnsure };

  DEVICE Decider(const Params& p, const DeviceSampleRow& row, Shared& shared)
      : row_(row),
        shared_(shared),
        proposals_(p.proposals + BlockIndex() * p.ranks),
        ranks_(p.ranks) {}

  DEVICE TokenId Decide() {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (proposals_[rank].is_finite == 0) return -1;
      best_ = Highest()(best_, proposals_[rank].best);
    }
    if (!(fabsf(ValueIn(best_)) < INFINITY)) return -1;
    if (row_.inverse_temperature == 0) return TokenIn(best_);
    Collect();
    // Top-p takes its share of what top-k keeps, so that must all be listed.
    const bool has_tail = ThreadIndex() < ranks_ && proposals_[ThreadIndex()].cutoff > -INFINITY;
    const bool top_k_reaches_tail =
        has_tail && row_.top_k > 0 && InTopK(proposals_[ThreadIndex()].cutoff);
    if (ReduceBlock(top_k_reaches_tail ? 1.0F : 0.0F, shared_.warp_floats, Sum()) > 0) {
      return kUndecided;
    }
    if (row_.top_p < 1) {
      float mass = has_tail && row_.top_k == 0 ? TailMass(proposals_[ThreadIndex()]) : 0;
      for (int i = ThreadIndex(); i < count_; i += kThreads) {
        if (InTopK(ValueIn(shared_.keys[i]))) mass += shared_.masses[i];
      }
      total_mass_ = ReduceBlock(mass, shared_.warp_floats, Sum());
    }
    for (int i = ThreadIndex(); i < count_; i += kThreads) {
      Enter(shared_.keys[i], Judge(shared_.keys[i]));
    }
    if (has_tail) EnterTail(proposals_[ThreadIndex()]);
    const TokenKey kept = ReduceBlock(kept_, shared_.warp_keys, Highest());
    const float unsure = ReduceBlock(unsure_, shared_.warp_floats, Highest());
    return kept != 0 && ValueIn(kept) > unsure + kScoreMargin ? TokenIn(kept) : kUndecided;
  }

  // Copies the listed tokens to shared memory.
  DEVICE void Collect() {
    for (int rank = 0; rank < ranks_; ++rank) {
      const Proposal& proposal = proposals_[rank];
      // An aborted gather leaves any bits here. Its step is dropped, but must not fault the GPU.
      const int count = proposal.count < 0 ? 0 : Min(proposal.count, kProposedTokens);
      if (ThreadIndex() < count) {
        const auto [token, value] = proposal.tokens[ThreadIndex()];
        shared_.keys[count_ + ThreadIndex()] = KeyOf(value, token);
        shared_.masses[count_ + ThreadIndex()] = Exp2(Scaled(value) * kLog2E);
      }
      count_ += count;
    }
    SyncBlock();
  }

  DEVICE float Scaled(float value) const {
    return (value - ValueIn(best_)) * row_.inverse_temperature;
  }

  // Returns a tail's probability in units of the likeliest token's.
  DEVICE float TailMass(const Proposal& proposal) const {
    return proposal.tail_mass * Exp2(Scaled(ValueIn(proposal.best)) * kLog2E);
  }

  // Returns whether fewer than top_k listed tokens have a higher logit, or there is no top-k.
  DEVICE bool InTopK(float value) const {
    if (row_.top_k == 0) return true;
    const TokenKey highest_tie = KeyOf(value, 0);
    int higher = 0;
    for (int i = 0; i < count_; ++i) higher += shared_.keys[i] > highest_tie ? 1 : 0;
    return higher < row_.top_k;
  }

  // Says what the filters do to a token. Top-p keeps it if the likelier tokens have less than that
  // share of the mass. Those are the listed ones, and perhaps some of each tail that reaches it.
  DEVICE Verdict Judge(TokenKey key) const {
    if (key >= best_) return Verdict::kKept;
    if (Scaled(ValueIn(key)) < row_.log_min_p || !InTopK(ValueIn(key))) return Verdict::kDropped;
    if (row_.top_p >= 1) return Verdict::kKept;
    float likelier = 0;
    for (int i = 0; i < count_; ++i) likelier += shared_.keys[i] > key ? shared_.masses[i] : 0;
    if (likelier >= (row_.top_p + kMassMargin) * total_mass_) return Verdict::kDropped;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (proposals_[rank].cutoff >= ValueIn(key)) likelier += TailMass(proposals_[rank]);
    }
    return likelier < (row_.top_p - kMassMargin) * total_mass_ ? Verdict::kKept : Verdict::kUnsure;
  }

  // Enters a token in the thread's race, with the score that the sampling kernel gives it.
  DEVICE void Enter(TokenKey key, Verdict verdict) {
    const float score = Scaled(ValueIn(key)) + Gumbel(Mix(row_.noise_key, TokenIn(key)));
    if (verdict == Verdict::kKept) kept_ = Highest()(kept_, KeyOf(score, TokenIn(key)));
    if (verdict == Verdict::kUnsure) unsure_ = fmaxf(unsure_, score);
  }

  // A tail is dropped whole if a token at its cutoff would be. Otherwise, even if its winner is
  // dropped, another of its tokens may be kept, with a score that is no higher.
  DEVICE void EnterTail(const Proposal& proposal) {
    if (Judge(KeyOf(proposal.cutoff, 0)) == Verdict::kDropped) return;
    const TokenKey winner = KeyOf(proposal.tail_winner.value, proposal.tail_winner.token);
    const bool is_kept = proposal.is_close == 0 && Judge(winner) == Verdict::kKept;
    Enter(winner, is_kept ? Verdict::kKept : Verdict::kUnsure);
  }

  const DeviceSampleRow& row_;
  Shared& shared_;
  const Proposal* const proposals_;
  const int ranks_;
  TokenKey best_ = 0;
  int count_ = 0;         // The number of listed tokens.
  float total_mass_ = 0;  // The mass of which top-p takes its share.
  // The thread's best token that is certainly kept, keyed by its score, and its best score that
  // may be kept.
  TokenKey kept_ = 0;
  float unsure_ = -INFINITY;
};

}  // namespace

void AddProposalKernels(KernelTable& table) {
  Add<Proposer>(table);
  Add<Decider>(table);
}

}  // namespace shardwell::cuda

// The kernel that samples tokens and computes logprobs, with one thread block for each row. It
// samples by the Gumbel-max trick, so nothing is sorted, and every sum has a fixed order.
#include "base/mix.h"
#include "kernels/cuda/sampling/row_logits.h"

namespace shardwell::cuda {
namespace {

class Sampler : public RowLogits {
 public:
  using Params = SampleParams;

  static DEVICE void Run(const Params& p, Shared& shared) {
    Sampler(p.inputs, shared).Process(p.results);
  }

 private:
  // The softmax from which logprobs come. It is over the tokens below `end` that it keeps.
  struct Distribution {
    DEVICE float Scaled(float logit) const { return (logit - max_logit) * scale; }
    DEVICE bool Keeps(TokenKey key) const {
      return key >= min_key && ValueIn(key) > -INFINITY && Scaled(ValueIn(key)) >= log_min_p;
    }

    int end;
    float max_logit;
    float scale = 1;
    TokenKey min_key = 0;
    float log_min_p = -INFINITY;
  };

  DEVICE Sampler(const SampleInputs& inputs, Shared& shared) : RowLogits(inputs, shared) {}

  // Chooses the row's token, and writes it and the logprobs. The token is -1 if any logit is not
  // finite, or if no token is allowed.
  DEVICE void Process(TokenValue* all_results) {
    TokenValue* results = all_results + row_.result;
    TokenKey thread_best;
    Distribution distribution{p_.logits.cols, Scan(thread_best)};
    const bool is_finite = distribution.max_logit < INFINITY;
    TokenId token = is_finite ? row_.given : -1;
    if (is_finite && token < 0) {
      const TokenKey adjusted_best = Adjust(thread_best);
      Distribution drawn_from;
      token = Draw(adjusted_best, drawn_from);
      if (row_.processed_logprobs) {
        distribution = drawn_from;
        thread_best = adjusted_best;
      } else {
        mask_ = -1;
        if (has_edits() && row_.logprobs >= 0) UndoEdits();
      }
    }
    if (ThreadIndex() == 0) results[0] = {token, 0};
    if (token >= 0 && row_.logprobs >= 0) WriteLogprobs(token, distribution, thread_best, results);
  }

  // Samples a token, or returns -1 if the best logit is not finite. `thread_best` is the thread's
  // likeliest token. It sets `drawn_from`, which is complete only if processed logprobs are wanted.
  //
  // Top-p is applied by rejection, so it needs no threshold. If the tokens that are likelier than
  // the winner already have top_p of the mass, then the winner and all less likely tokens are
  // excluded, and the same noise is tried again.
  DEVICE TokenId Draw(TokenKey thread_best, Distribution& drawn_from) const {
    const TokenKey best = ReduceBlock(thread_best, shared_.keys, Highest());
    drawn_from = {row_.vocab, ValueIn(best)};
    if (!(fabsf(ValueIn(best)) < INFINITY)) return -1;
    if (row_.inverse_temperature == 0) return TokenIn(best);
    // Only tokens whose key is at least this may be drawn.
    TokenKey min_key =
        row_.top_k > 0 ? uint64_t{KthHighest(row_.top_k, thread_best, best)} << 32 : 0;
    const float top_p_mass = row_.top_p < 1 ? row_.top_p * MassFrom(min_key, best) : 0;
    TokenId winner = GumbelMax(min_key, best);
    // A thread may undo the edits as soon as it returns. So every read of a logit here must have a
    // barrier after it, as each MassFrom has.
    TokenKey kept_key = best;
    while (row_.top_p < 1 && winner != TokenIn(best)) {
      const TokenKey key = KeyOf(logits_[winner], winner);
      if (MassFrom(key + 1, best) < top_p_mass) {
        kept_key = key;
        break;
      }
      min_key = key + 1;
      winner = GumbelMax(min_key, best);
    }
    if (row_.processed_logprobs && row_.logprobs >= 0 && row_.top_p < 1) {
      min_key = LowestKeyInTopP(min_key, kept_key, best, top_p_mass);
    }
    drawn_from = {row_.vocab, ValueIn(best), row_.inverse_temperature, min_key, row_.log_min_p};
    return winner;
  }

  // Returns a key that divides the tokens which top-p keeps from the rest, by Draw's own test. It
  // bisects the range from `low` up to `high`, which is a token that is kept. Each round moves an
  // end on to a token's key, so the rounds are about as many as the bits of the vocabulary's size.
  DEVICE TokenKey LowestKeyInTopP(TokenKey low, TokenKey high, TokenKey best,
                                  float top_p_mass) const {
    while (low < high) {
      const TokenKey middle = low + (high - low) / 2;
      if (MassFrom(middle + 1, best) < top_p_mass) {
        high = Highest()(low, ReduceBlock(ThreadBestBelow(middle + 1), shared_.keys, Highest()));
        continue;
      }
      TokenKey above = high;
      ForEach(row_.vocab, [&](TokenId token, float value) {
        if (const TokenKey key = KeyOf(value, token); key > middle && key < above) above = key;
      });
      low = ~ReduceBlock(~above, shared_.keys, Highest());
    }
    return high;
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

  // Writes the chosen token's logprob and the top logprobs. Each round takes
  // the best of the threads' candidates, and only the thread that had it looks for a new one.
  DEVICE void WriteLogprobs(TokenId chosen, const Distribution& of, TokenKey thread_best,
                            TokenValue* results) const {
    float mass = 0;
    ForEach(of.end, [&](TokenId token, float value) {
      if (of.Keeps(KeyOf(value, token))) mass += Exp2(of.Scaled(value) * kLog2E);
    });
    const float log_mass = logf(ReduceBlock(mass, shared_.floats, Sum()));
    if (ThreadIndex() == 0) results[0].value = of.Scaled(logits_[chosen]) - log_mass;
    for (int i = 1; i <= row_.logprobs; ++i) {
      if (ReduceBlock(thread_best, shared_.keys, Highest()) != thread_best) continue;
      results[i] = {of.Keeps(thread_best) ? TokenIn(thread_best) : -1,
                    of.Scaled(ValueIn(thread_best)) - log_mass};
      if (i < row_.logprobs) thread_best = ThreadBestBelow(thread_best);
    }
  }
};

}  // namespace

void AddSampleKernel(KernelTable& table) { Add<Sampler>(table); }

}  // namespace shardwell::cuda

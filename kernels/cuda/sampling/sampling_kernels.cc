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
  DEVICE Sampler(const SampleInputs& inputs, Shared& shared) : RowLogits(inputs, shared) {}

  // Chooses the row's token, and writes it and the logprobs. The token is -1 if any logit is not
  // finite, or if no token is allowed.
  DEVICE void Process(TokenValue* all_results) {
    TokenValue* results = all_results + row_.result;
    TokenKey thread_best;
    const float max_logit = Scan(thread_best);
    TokenId token = max_logit < INFINITY ? row_.given : -1;
    if (max_logit < INFINITY && token < 0) {
      token = Draw(Adjust(thread_best));
      mask_ = -1;
      if (has_edits() && row_.logprobs >= 0) UndoEdits();
    }
    if (ThreadIndex() == 0) results[0] = {token, 0};
    if (token >= 0 && row_.logprobs >= 0) WriteLogprobs(token, max_logit, thread_best, results);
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
    TokenKey min_key =
        row_.top_k > 0 ? uint64_t{KthHighest(row_.top_k, thread_best, best)} << 32 : 0;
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
};

}  // namespace

void AddSampleKernel(KernelTable& table) { Add<Sampler>(table); }

}  // namespace shardwell::cuda

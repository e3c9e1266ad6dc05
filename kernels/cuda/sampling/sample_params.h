// The arguments of the sampling kernels.
#ifndef SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_

#include <cstdint>

#include "kernels/sampling.h"
#include "kernels/views.h"

namespace shardwell::cuda {

// Describes a bias, a penalty or a ban on one token's logit.
struct LogitEdit {
  TokenId token;
  float amount;
  // The kernel saves the unedited logit here, and restores it before it computes logprobs.
  float raw;
};

// A SampleRow in the form that the kernel reads.
struct DeviceSampleRow {
  uint64_t noise_key;
  int vocab;
  // These are three consecutive ranges of SampleInputs::edits. A bias's amount is added to the
  // logit. A penalty's amount is subtracted, after the repetition penalty. A ban has no amount.
  Range biases;
  Range penalties;
  Range bans;
  // The offset of the row's token mask in SampleInputs::masks, or -1 if it has none.
  int mask;
  float repetition_penalty;
  float inverse_temperature;  // Zero means greedy sampling.
  int top_k;                  // Zero means no limit. Any other value is less than `vocab`.
  float top_p;
  float log_min_p;
  // The token to report instead of sampling one, or -1 to sample.
  TokenId given;
  // The number of top logprobs to report, which is at most `vocab`. With -1, not even the chosen
  // token's logprob is computed.
  int logprobs;
  // The index in SampleParams::results of the chosen token and its logprob, which the top logprobs
  // follow. The token is -1 if none could be chosen, and in the top logprobs that are left over if
  // too few tokens may be drawn.
  int result;
  bool processed_logprobs;
};

// Logits, and how each row of them is to be sampled. The kernels may modify the logits.
struct SampleInputs {
  View logits;
  TokenId first_token;  // The token of the first column.
  const DeviceSampleRow* rows;
  LogitEdit* edits;
  const uint8_t* masks;
};

// Each of the three launches has one thread block for each row.
//
// This one samples from the whole vocabulary.
struct SampleParams {
  static constexpr char kName[] = "sample";
  SampleInputs inputs;
  TokenValue* results;
};

// A Proposal lists at most this many tokens. It is above the top_k of published models, which
// reaches 64.
inline constexpr int kProposedTokens = 80;
inline constexpr int kMaxProposingRanks = 16;

// What one rank knows of a row, from its share of the vocabulary. It lists the tokens whose logits
// are above a cutoff. The rest of its share is the *tail*. The logits are those after the edits.
struct alignas(256) Proposal {
  uint64_t best;  // The TokenKey of its likeliest token, or zero if it has no token.
  int is_finite;  // Whether all its logits were finite before the edits.
  // A greedy row has none of the members below.
  int count;
  float cutoff;  // It is minus infinity if no token of the tail may be sampled.
  // The tail's probability at the row's temperature, in units of that of `best`.
  float tail_mass;
  // The tail's token with the highest scaled logit plus noise, and whether another comes so close
  // that rounding could decide between them.
  TokenValue tail_winner;
  int is_close;
  TokenValue tokens[kProposedTokens];
};

// This one writes a Proposal for each row, and leaves the logits as they were.
struct ProposeParams {
  static constexpr char kName[] = "propose_tokens";
  SampleInputs inputs;
  Proposal* proposals;
};

// The token of a row that its proposals leave open.
inline constexpr TokenId kUndecided = -2;

// This one writes the token that SampleParams would give each row, or else kUndecided.
struct DecideParams {
  static constexpr char kName[] = "decide_tokens";
  const DeviceSampleRow* rows;
  const Proposal* proposals;  // They are in the order [row][rank].
  int ranks;
  TokenValue* results;
};

// Returns whether proposals can decide such a row. Logprobs need all of its logits.
constexpr bool TakesProposals(const DeviceSampleRow& row) {
  const bool lists_top_k = row.inverse_temperature == 0 || row.top_k < kProposedTokens;
  return row.given < 0 && row.logprobs < 0 && lists_top_k;
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_

// The arguments of the sampling kernel.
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
  // These are three consecutive ranges of SampleParams::edits. A bias's amount is added to the
  // logit. A penalty's amount is subtracted, after the repetition penalty. A ban has no amount.
  Range biases;
  Range penalties;
  Range bans;
  // The offset of the row's token mask in SampleParams::masks, or -1 if it has none.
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
  // follow. The token is -1 if none could be chosen.
  int result;
};

// The launch has one thread block for each row. The kernel may modify `logits`.
struct SampleParams {
  static constexpr char kName[] = "sample";
  View logits;
  const DeviceSampleRow* rows;
  LogitEdit* edits;
  const uint8_t* masks;
  TokenValue* results;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_

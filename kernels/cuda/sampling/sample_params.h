// SampleRow, as the sampling kernel reads it.
#ifndef SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_SAMPLING_SAMPLE_PARAMS_H_

#include <cstdint>

#include "kernels/sampling.h"
#include "kernels/views.h"

namespace shardwell::cuda {

// A change to one logit.
struct LogitEdit {
  TokenId token;
  float amount;
  float raw;  // The kernel keeps the logit here, and puts it back to take logprobs.
};

struct DeviceSampleRow {
  uint64_t noise_key;
  int vocab;
  // Consecutive ranges of the edits.
  Range biases;     // Added.
  Range penalties;  // Subtracted, after the repetition penalty.
  Range bans;
  int mask;  // Its first byte among the masks; -1 for none.
  float repetition_penalty;
  float inverse_temperature;  // 0 for greedy.
  int top_k;                  // 0 for all, and otherwise less than `vocab`.
  float top_p;
  float log_min_p;
  TokenId given;  // -1 to sample.
  int logprobs;   // At most `vocab`; -1 for none.
  int result;     // The token (-1 for none) and its logprob go here, and the likeliest follow.
};

// A block for each row.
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

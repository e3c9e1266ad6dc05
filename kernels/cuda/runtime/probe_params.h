// A kernel that only calls each PTX wrapper, so that a GPU and the emulator can be compared.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PROBE_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PROBE_PARAMS_H_

#include <cstdint>

namespace shardwell::cuda {

// The arrays of 32 are by lane.
struct ProbeInputs {
  alignas(16) uint16_t rows[32][8];  // Copied to shared memory, where lane i names row order[i].
  int order[32];
  uint32_t a[32][4];
  uint32_t b[32][2];
  float c[32][4];
  float x[32][2];
};

struct ProbeOutputs {
  uint32_t loaded[32][4];
  uint32_t transposed[32][4];
  uint32_t zero_filled[32];  // The first word of the lane's row, copied only in even lanes.
  uint32_t streamed[32];     // The last word of the lane's row.
  float product[32][4];
  uint32_t packed[32];    // Of x.
  float unpacked[32][2];  // Of a[0].
  float shuffled[32];     // Of x[0], with mask 5.
  float power[32];        // Of x[0].
  float turned[32][2];    // The cosine and sine of x[1] half turns.
  int leading_zeros[32];  // Of a[0].
  int counted;            // Each lane adds its number.
};

// One block.
struct ProbeParams {
  static constexpr char kName[] = "probe";
  const ProbeInputs* in;
  ProbeOutputs* out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PROBE_PARAMS_H_

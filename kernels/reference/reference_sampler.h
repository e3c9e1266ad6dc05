#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_

#include <span>

#include "kernels/sampling.h"

namespace shardwell {

// Sampling by the definition: sort, cut, and take the Gumbel-max. Overwrites `logits`.
Sample ReferenceSample(const SampleRow& row, std::span<float> logits);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_

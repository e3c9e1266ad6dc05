// The reference backend's sampler.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_

#include <span>

#include "kernels/sampling.h"

namespace shardwell {

// Samples one row by the definition: it sorts the tokens, applies the filters, and draws by the
// Gumbel-max trick. Overwrites `logits`. The sample has no token if a logit is not finite, or if
// every token is ruled out.
Sample ReferenceSample(const SampleRow& row, std::span<float> logits);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_SAMPLER_H_

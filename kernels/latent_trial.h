// Runs a backend's latent attention on a made-up cache, so that its results can be compared with
// another backend's, or with its own in another batch.
#ifndef SHARDWELL_KERNELS_LATENT_TRIAL_H_
#define SHARDWELL_KERNELS_LATENT_TRIAL_H_

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/host_matrix.h"

namespace shardwell {

// The values go by positions and by the heads' numbers in the whole model. The indexer's are small
// integers, so every backend gets exactly the same scores, among which many are equal.
struct LatentTrial {
  LatentShape shape;
  int first_head = 0;  // The number of the shape's first head.
  DType cache_dtype = DType::kBF16;
  // The cache holds `length` tokens. Its pages are out of order, and otherwise hold NaN.
  int length = 0;
  int max_length = 0;     // The kernels are made for this context, if it is longer.
  int nan_position = -1;  // If it is not negative, one number of this token's latent is NaN.

  // Returns the outputs of a batch with the tokens at `positions`, which must end within `length`.
  absl::StatusOr<HostMatrix> Run(Backend& backend, Range positions) const;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_LATENT_TRIAL_H_

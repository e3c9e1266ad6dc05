// Turns a checkpoint's tensors into the planes of an Encoding.
#ifndef SHARDWELL_CHECKPOINT_QUANTIZATION_READ_ROWS_H_
#define SHARDWELL_CHECKPOINT_QUANTIZATION_READ_ROWS_H_

#include "absl/status/status.h"
#include "base/types.h"
#include "checkpoint/weights.h"
#include "model/encoding.h"

namespace shardwell {

// Reads the given rows and columns of `tensor` into `out`, converted or quantised to `encoding`.
absl::Status ReadRows(const WeightSource& source, const TensorSpec& tensor, Range rows, Range cols,
                      const Encoding& encoding, WeightPlanes out);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_QUANTIZATION_READ_ROWS_H_

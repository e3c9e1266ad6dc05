// Symmetric int8 quantisation of weights, with one scale for each row, for --quantization int8.
#ifndef SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_
#define SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_

#include <cstdint>
#include <span>

#include "base/types.h"

namespace shardwell {

// Writes the columns `cols` of `row` to `values`, each rounded to the nearest multiple of a scale,
// and returns that scale. The scale is 1/127 of the largest magnitude in the whole row, so ranks
// agree on it whichever columns they hold. A row that is not finite gets zeros and a scale of NaN,
// and so corrupts the same outputs as it would without quantisation.
//
// Stored blocks depend on this rounding. If it changes, NamespaceInputs::quantization must too.
float QuantizeRow(std::span<const float> row, Range cols, int8_t* values);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_

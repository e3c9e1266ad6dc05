#ifndef SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_
#define SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_

#include <cstdint>
#include <span>

#include "base/types.h"

namespace shardwell {

// Rounds `cols` of a row to the nearest multiples of a scale, which it returns: 1/127 of the
// largest magnitude in the whole row, so that ranks agree whichever columns they hold. A row that
// is not finite gets zeros and a scale of NaN, and so spoils just what it would have in 16 bits.
//
// Stored blocks depend on this rounding: a change to it needs a new name in the namespace.
float QuantizeRow(std::span<const float> row, Range cols, int8_t* values);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_QUANTIZATION_INT8_H_

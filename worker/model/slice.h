// Describes the part of a module's weight that one rank holds.
#ifndef SHARDWELL_WORKER_MODEL_SLICE_H_
#define SHARDWELL_WORKER_MODEL_SLICE_H_

#include <string>
#include <utility>

#include "base/types.h"

namespace shardwell {

// This rank's part of a module's weight, whose whole shape is [outputs, inputs].
struct Slice {
  std::string module;
  int outputs;
  int inputs;
  Range rows;
  Range cols;
  bool transposed = false;  // Whether the checkpoint has the weight as [inputs, outputs].
};

// A column-parallel matrix, in Megatron's terms: each rank computes some of the outputs.
inline Slice SplitOutputs(std::string module, int outputs, int inputs, Range rows) {
  return {std::move(module), outputs, inputs, rows, {0, inputs}};
}

// A matrix that every rank holds whole.
inline Slice Replicated(std::string module, int outputs, int inputs) {
  return SplitOutputs(std::move(module), outputs, inputs, {0, outputs});
}

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_SLICE_H_

// The product that ends a sublayer, with `o_proj` or `down_proj`. Each rank has computed a share of
// its inputs, and every rank needs all of its outputs. Megatron calls such a matrix row-parallel.
//
// There are two ways to split it, and the backend's traits choose:
//
//   by inputs    A rank multiplies its own inputs, and an all-reduce adds the ranks' results. Each
//                sum is cut where the ranks are, so its rounding depends on their number.
//   by outputs   The ranks gather all the inputs, each computes a share of the outputs, and they
//                gather those. No sum is cut, so every size gives the bits of a single rank.
#ifndef SHARDWELL_WORKER_MODEL_ROW_PARALLEL_H_
#define SHARDWELL_WORKER_MODEL_ROW_PARALLEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "worker/model/linear.h"
#include "worker/model/sharding.h"
#include "worker/model/slice.h"

namespace shardwell {

// Holds the buffers for all layers' matrices of one shape.
class RowParallel {
 public:
  // `backend` must outlive this.
  RowParallel(Shares inputs, int outputs, const Sharding& sharding, Backend& backend);

  // Returns the part of the matrix that this rank loads.
  Slice SliceOf(std::string module) const;
  // These allocate the buffers for so many rows of inputs, and of outputs.
  absl::Status AllocateInputs(int rows);
  absl::Status AllocateOutputs(int rows);

  // Returns the view to which this rank writes its share of `rows` rows of inputs.
  View OwnInputs(int rows) const;
  // Multiplies those inputs by `matrix`, and gives every rank the whole product in `out`.
  absl::Status Run(const Pass& pass, const Linear& matrix, View out) const;

  // These are the steps of Run, for a caller that adds several products before the last step.
  //
  // Returns the inputs that this rank's slice multiplies, once OwnInputs(rows) has been written.
  absl::StatusOr<View> InputsOfSlice(Collective& collective, int rows) const;
  // Returns the view to which this rank writes its product. It may be `out`, or a part of it.
  View OwnOutputs(View out) const;
  // Multiplies InputsOfSlice by `matrix`, into such a view.
  absl::Status RunOwnPart(const Pass& pass, const Linear& matrix, View own_outputs) const;
  // Fills `out` from all ranks' OwnOutputs(out).
  absl::Status Combine(Collective& collective, View out) const;

  bool splits_outputs() const { return splits_outputs_; }
  // Returns the columns of the whole product that OwnOutputs holds.
  Range own_columns() const;

 private:
  const Shares inputs_;
  const Shares outputs_;
  const int rank_;
  const bool splits_outputs_;
  // Whether this rank writes its shares straight into the views that are gathered.
  const bool in_place_;
  Backend& backend_;
  // Each of these is allocated only if it is used.
  OwnedView own_inputs_;
  OwnedView all_inputs_;
  OwnedView own_outputs_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_ROW_PARALLEL_H_

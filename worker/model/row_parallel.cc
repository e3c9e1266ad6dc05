#include "worker/model/row_parallel.h"

#include <utility>

#include "base/status.h"

namespace shardwell {

RowParallel::RowParallel(Shares inputs, int outputs, const Sharding& sharding, Backend& backend)
    : inputs_(inputs),
      outputs_(sharding.SharesOf(outputs)),
      rank_(sharding.rank),
      splits_outputs_(backend.traits().splits_by_outputs && sharding.size > 1),
      in_place_(splits_outputs_ && !backend.traits().has_device_memory),
      backend_(backend) {}

Slice RowParallel::SliceOf(std::string module) const {
  return {.module = std::move(module),
          .outputs = outputs_.total(),
          .inputs = inputs_.total(),
          .rows = own_columns(),
          .cols = splits_outputs_ ? Range{0, inputs_.total()} : inputs_.Of(rank_)};
}

Range RowParallel::own_columns() const {
  return splits_outputs_ ? outputs_.Of(rank_) : Range{0, outputs_.total()};
}

// A view that is gathered is as wide as the largest share, since it needs one stride on all ranks.
absl::Status RowParallel::AllocateInputs(int rows) {
  const DType dtype = backend_.traits().activation_dtype;
  if (splits_outputs_) {
    ASSIGN_OR_RETURN(all_inputs_, AllocateView(backend_, rows, inputs_.total(), dtype));
  }
  if (in_place_) return absl::OkStatus();
  const int own_width = splits_outputs_ ? inputs_.widest() : inputs_.Of(rank_).size();
  ASSIGN_OR_RETURN(own_inputs_, AllocateView(backend_, rows, own_width, dtype));
  return absl::OkStatus();
}

absl::Status RowParallel::AllocateOutputs(int rows) {
  if (!splits_outputs_ || in_place_) return absl::OkStatus();
  ASSIGN_OR_RETURN(own_outputs_, AllocateView(backend_, rows, outputs_.widest(),
                                              backend_.traits().activation_dtype));
  return absl::OkStatus();
}

View RowParallel::OwnInputs(int rows) const {
  if (in_place_) return all_inputs_.view.Rows({0, rows}).Columns(inputs_.Of(rank_));
  return own_inputs_.view.Rows({0, rows}).Columns({0, inputs_.Of(rank_).size()});
}

absl::Status RowParallel::Run(const Pass& pass, const Linear& matrix, View out) const {
  RETURN_IF_ERROR(RunOwnPart(pass, matrix, OwnOutputs(out)));
  return Combine(pass.collective, out);
}

absl::Status RowParallel::RunOwnPart(const Pass& pass, const Linear& matrix,
                                     View own_outputs) const {
  ASSIGN_OR_RETURN(const View in, InputsOfSlice(pass.collective, own_outputs.rows));
  matrix.MatMul(pass, in, own_outputs);
  return absl::OkStatus();
}

absl::StatusOr<View> RowParallel::InputsOfSlice(Collective& collective, int rows) const {
  if (!splits_outputs_) return OwnInputs(rows);
  const View all = all_inputs_.view.Rows({0, rows});
  RETURN_IF_ERROR(collective.AllGather(OwnInputs(rows), all, inputs_));
  return all;
}

View RowParallel::OwnOutputs(View out) const {
  if (!splits_outputs_) return out;
  if (in_place_) return out.Columns(own_columns());
  return own_outputs_.view.Rows({0, out.rows}).Columns({0, own_columns().size()});
}

absl::Status RowParallel::Combine(Collective& collective, View out) const {
  if (!splits_outputs_) return collective.AllReduce(out);
  return collective.AllGather(OwnOutputs(out), out, outputs_);
}

}  // namespace shardwell

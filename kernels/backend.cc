// The operations that any backend can compose from its others, and the allocation of views and
// routes.
#include "kernels/backend.h"

#include <utility>

#include "base/status.h"

namespace shardwell {

void Backend::GatedMatMul(const Gating& gating, View in, const Matrix& weights, View gate_up,
                          View out) {
  MatMul(in, weights, gate_up);
  Gate(gating, gate_up, out);
}

void Backend::GatedMatMulExperts(const Gating& gating, View in, const Matrix& experts,
                                 const float* biases, const Routes& routes,
                                 const ExpertScratch& scratch, View out) {
  // Each choice gets a copy of its token's row. The copy includes the row's padding, where an
  // earlier token that was not finite may have left NaN.
  const Range with_padding{0, static_cast<int>(scratch.inputs.stride)};
  CopyRows(in.Columns(with_padding), {.count = routes.rows(), .from = routes.row_tokens},
           scratch.inputs.Columns(with_padding));
  MatMulExperts(scratch.inputs, experts, routes, scratch.gate_up);
  if (biases != nullptr) AdjustExperts({.biases = biases}, routes, scratch.gate_up);
  Gate(gating, scratch.gate_up, out);
}

namespace {

absl::StatusOr<OwnedView> AllocateViewWith(decltype(&Backend::Allocate) allocate, Backend& backend,
                                           int rows, int cols, DType dtype) {
  size_t stride = RoundUp(cols, backend.traits().row_alignment);
  // If the stride were a multiple of this, a dozen rows would compete for one or two sets of a
  // CPU's L1 cache. One more cache line in each row spreads them out.
  constexpr size_t kAliasingBytes = 2048;
  constexpr size_t kLineBytes = 64;
  if (backend.traits().pads_aliasing_strides && stride * SizeOf(dtype) % kAliasingBytes == 0)
    stride += kLineBytes / SizeOf(dtype);
  ASSIGN_OR_RETURN(Buffer memory, (backend.*allocate)(rows * stride * SizeOf(dtype)));
  return OwnedView{{memory.get(), rows, cols, stride, dtype}, std::move(memory)};
}

}  // namespace

absl::StatusOr<OwnedView> AllocateView(Backend& backend, int rows, int cols, DType dtype) {
  return AllocateViewWith(&Backend::Allocate, backend, rows, cols, dtype);
}

absl::StatusOr<OwnedView> AllocateSummedView(Backend& backend, int rows, int cols, DType dtype) {
  return AllocateViewWith(&Backend::AllocateSummed, backend, rows, cols, dtype);
}

absl::StatusOr<OwnedRoutes> AllocateRoutes(Backend& backend, const Routing& routing, int tokens) {
  Routes routes{tokens, routing.per_token, routing.experts, /*held=*/{0, routing.experts}};
  const size_t rows = routes.rows();
  // Each expert's rows fill some whole tiles and at most one partial tile.
  const size_t tiles = routes.experts + rows / kMinExpertTileRows;
  // One buffer holds four arrays with a 32-bit entry for each row, then `starts`, then `tiles`.
  constexpr size_t kRowArrays = 4;
  const size_t words = kRowArrays * rows + routes.experts + 1;
  ASSIGN_OR_RETURN(Buffer memory,
                   backend.Allocate(sizeof(int32_t) * words + sizeof(ExpertTile) * tiles));
  routes.weights = static_cast<float*>(memory.get());
  routes.choices = static_cast<int32_t*>(memory.get()) + rows;
  routes.choice_rows = routes.choices + rows;
  routes.row_tokens = routes.choice_rows + rows;
  routes.starts = routes.row_tokens + rows;
  routes.tiles = reinterpret_cast<ExpertTile*>(routes.starts + routes.experts + 1);
  return OwnedRoutes{routes, std::move(memory)};
}

}  // namespace shardwell

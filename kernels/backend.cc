#include "kernels/backend.h"

#include <utility>

#include "base/status.h"

namespace shardwell {

absl::StatusOr<OwnedView> AllocateView(Backend& backend, int rows, int cols, DType dtype) {
  size_t stride = RoundUp(cols, backend.traits().row_alignment);
  // In a CPU's L1 cache, a dozen rows at such a stride would compete for one or two sets.
  constexpr size_t kAliasingBytes = 2048;
  constexpr size_t kLineBytes = 64;
  if (backend.traits().pads_aliasing_strides && stride * SizeOf(dtype) % kAliasingBytes == 0)
    stride += kLineBytes / SizeOf(dtype);
  ASSIGN_OR_RETURN(Buffer memory, backend.Allocate(rows * stride * SizeOf(dtype)));
  return OwnedView{{memory.get(), rows, cols, stride, dtype}, std::move(memory)};
}

absl::StatusOr<OwnedRoutes> AllocateRoutes(Backend& backend, const Routing& routing, int tokens) {
  Routes routes{tokens, routing.per_token, routing.experts};
  const size_t rows = routes.rows();
  const size_t tiles = routes.experts + rows / kMinExpertTileRows;
  ASSIGN_OR_RETURN(Buffer memory,
                   backend.Allocate(sizeof(int32_t) * (4 * rows + routes.experts + 1) +
                                    sizeof(ExpertTile) * tiles));
  routes.weights = static_cast<float*>(memory.get());
  routes.choices = static_cast<int32_t*>(memory.get()) + rows;
  routes.choice_rows = routes.choices + rows;
  routes.row_tokens = routes.choice_rows + rows;
  routes.starts = routes.row_tokens + rows;
  routes.tiles = reinterpret_cast<ExpertTile*>(routes.starts + routes.experts + 1);
  return OwnedRoutes{routes, std::move(memory)};
}

}  // namespace shardwell

#include "kernels/backend.h"

#include <utility>

#include "base/status.h"

namespace shardwell {

absl::StatusOr<OwnedView> AllocateView(Backend& backend, int rows, int cols, DType dtype) {
  const size_t stride = RoundUp(cols, backend.traits().row_alignment);
  ASSIGN_OR_RETURN(Buffer memory, backend.Allocate(rows * stride * SizeOf(dtype)));
  return OwnedView{{memory.get(), rows, cols, stride, dtype}, std::move(memory)};
}

}  // namespace shardwell

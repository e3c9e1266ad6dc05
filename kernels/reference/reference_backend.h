// The reference backend: slow, simple CPU code against which the other backends are checked.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// Returns a backend that runs each operation as its plainest loop, on one thread, and sums in
// double.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

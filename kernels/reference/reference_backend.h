#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// Each operation as its plainest loop, summed in double on one thread: the oracle for the others.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

#ifndef SHARDWELL_KERNELS_BUFFER_H_
#define SHARDWELL_KERNELS_BUFFER_H_

#include <memory>

namespace shardwell {

// Owns memory of a backend.
using Buffer = std::shared_ptr<void>;

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_BUFFER_H_

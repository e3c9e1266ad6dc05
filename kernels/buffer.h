// The owning pointer to memory that a backend has allocated.
#ifndef SHARDWELL_KERNELS_BUFFER_H_
#define SHARDWELL_KERNELS_BUFFER_H_

#include <memory>

namespace shardwell {

// The memory is freed when the last copy is destroyed. It may be on a device, where the host cannot
// read it.
using Buffer = std::shared_ptr<void>;

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_BUFFER_H_

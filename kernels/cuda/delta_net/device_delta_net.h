// The host side of the gated delta net on a GPU.
#ifndef SHARDWELL_KERNELS_CUDA_DELTA_NET_DEVICE_DELTA_NET_H_
#define SHARDWELL_KERNELS_CUDA_DELTA_NET_DEVICE_DELTA_NET_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/delta_net.h"

namespace shardwell::cuda {

// `dtype` is the type of the activations. `queue` must outlive the result.
absl::StatusOr<std::unique_ptr<DeltaNetKernels>> CreateDeviceDeltaNet(Queue& queue,
                                                                      const DeltaNetShape& shape,
                                                                      DType dtype,
                                                                      const BatchLimits& limits);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_DELTA_NET_DEVICE_DELTA_NET_H_

// The reference backend's gated delta net.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_DELTA_NET_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_DELTA_NET_H_

#include <memory>

#include "kernels/delta_net.h"

namespace shardwell {

std::unique_ptr<DeltaNetKernels> MakeReferenceDeltaNet(const DeltaNetShape& shape);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_DELTA_NET_H_

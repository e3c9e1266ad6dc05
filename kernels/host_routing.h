#ifndef SHARDWELL_KERNELS_HOST_ROUTING_H_
#define SHARDWELL_KERNELS_HOST_ROUTING_H_

#include "kernels/views.h"
#include "model/mlp.h"

namespace shardwell {

// Backend::Route, in host memory.
void RouteOnHost(const Routing& routing, const float* bias, View logits, const Routes& routes);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_ROUTING_H_

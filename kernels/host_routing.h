// Mixture-of-experts routing for the backends that compute in host memory.
#ifndef SHARDWELL_KERNELS_HOST_ROUTING_H_
#define SHARDWELL_KERNELS_HOST_ROUTING_H_

#include "kernels/views.h"
#include "model/mlp.h"

namespace shardwell {

// Implements Backend::Route on the calling thread. It fills Routes::starts, and not Routes::tiles.
void RouteOnHost(const Routing& routing, const float* bias, View logits, const Routes& routes);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_ROUTING_H_

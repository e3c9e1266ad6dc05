// Asks the kernel whether what this process has written to its clients has reached them.
#ifndef SHARDWELL_BASE_NET_SEND_QUEUES_H_
#define SHARDWELL_BASE_NET_SEND_QUEUES_H_

namespace shardwell {

// Returns whether a live TCP connection that this process accepted on `port` has bytes that its
// peer has not acknowledged. Those could be lost if the process exited. It looks at every open
// file, and so also finds the sockets that gRPC keeps to itself.
bool HasUnacknowledgedBytes(int port);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_SEND_QUEUES_H_

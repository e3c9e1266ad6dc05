// Carries the rank protocol between the engine and the workers that `serve` starts.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_

#include <string>
#include <thread>

#include "base/net/local_socket.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {

// Listens on a Unix socket, and reads each worker's stream on a thread of its own.
class LocalServer {
 public:
  // `engine` must outlive the server.
  LocalServer(LocalListener listener, Engine& engine);
  // Closes the streams that are still open.
  ~LocalServer() { listener_.Close(); }

  const std::string& address() const { return listener_.address(); }

 private:
  // Accepts workers until the listener is closed, and then closes their streams.
  void AcceptAll();

  const LocalListener listener_;
  Engine& engine_;
  std::jthread acceptor_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_

// Carries the rank protocol between the engine and the workers that `serve` starts.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_

#include <string>
#include <thread>

#include "base/net/local_socket.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {

class LocalServer {
 public:
  LocalServer(LocalListener listener, Engine& engine);
  // Breaks the streams that are left.
  ~LocalServer() { listener_.Close(); }

  const std::string& address() const { return listener_.address(); }

 private:
  void AcceptAll();

  const LocalListener listener_;
  Engine& engine_;
  std::jthread acceptor_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_LOCAL_SERVER_H_

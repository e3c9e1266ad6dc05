// The coordinator process: it loads the model's description, runs the cluster, and serves clients.
#ifndef SHARDWELL_COORDINATOR_COORDINATOR_H_
#define SHARDWELL_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/options.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Owns the engine and its three ports: HTTP and gRPC for clients, and the cluster port for workers.
// It logs where it listens, and when it is ready.
class Coordinator {
 public:
  // Receives a fault that will not go away by itself, and that came before the server was first
  // ready. It must not block, or call the Coordinator. If it is null, such faults are logged like
  // any other.
  using OnCannotStart = std::function<void(const absl::Status&)>;

  // Returns every fault in the options that can be found without the model.
  static std::vector<absl::Status> CheckOptions(const CoordinatorOptions& options);
  // Checks the options against the model and opens the ports. It does not wait for workers.
  // It calls `before_listening` between the two, so that the caller can be ready to stop in order
  // by the time that a client can connect.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(
      const CoordinatorOptions& options, OnCannotStart cannot_start,
      const std::function<void()>& before_listening);
  // Calls Stop.
  ~Coordinator();

  // Fails readiness, finishes the open requests within the shutdown timeout, and waits up to 40
  // seconds for the workers to finish their saves. Any thread may call it, any number of times.
  void Stop();

  // Returns whether the server has ever been ready.
  bool opened() const;
  // Returns whether the server takes requests. Unlike Describe, it does not hold up the engine.
  bool ready() const;
  // Returns the state of the groups and the spares.
  v1::ServerStatus Describe() const;
  // Has the status show why one of this command's own worker processes ended, or did not start.
  void NoteWorkerFailure(const std::string& description);

  int http_port() const;
  // Returns the address to give to `worker --coordinator`. It is HOST:PORT, or a local socket if
  // the workers are this command's own.
  const std::string& cluster_address() const;

 private:
  struct Parts;
  explicit Coordinator(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_COORDINATOR_H_

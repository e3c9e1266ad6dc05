#ifndef SHARDWELL_COORDINATOR_COORDINATOR_H_
#define SHARDWELL_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/options.h"

namespace shardwell {

// The engine and its three ports. It logs where it listens, and when it is ready.
class Coordinator {
 public:
  // Takes a fault that will not go away by itself, and that came before the server was first ready.
  // It must not block or call back. If it is null, such faults are logged like any other.
  using OnCannotStart = std::function<void(const absl::Status&)>;

  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(const CoordinatorOptions& options,
                                                            OnCannotStart cannot_start);
  ~Coordinator();

  // Fails readiness, finishes the open requests within the shutdown timeout, and waits up to 40
  // seconds for the workers to finish their saves. Any thread may call it, any number of times.
  void Stop();

  // Whether it has ever been ready.
  bool opened() const;

  // For `worker --coordinator`: HOST:PORT, or a local socket for its own workers.
  const std::string& cluster_address() const;

 private:
  struct Parts;
  explicit Coordinator(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_COORDINATOR_H_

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
  // Called, on the engine's thread, when a rank is lost or cannot start.
  using OnTrouble = std::function<void(const absl::Status&)>;

  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(const CoordinatorOptions& options,
                                                            OnTrouble on_trouble);
  // Fails the open requests, and waits up to 40 seconds for the workers to finish their saves and
  // go.
  ~Coordinator();

  // HOST:PORT, for workers.
  const std::string& cluster_address() const;

 private:
  struct Parts;
  explicit Coordinator(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_COORDINATOR_H_

// The LoRA adapters that requests may choose, by name.
#ifndef SHARDWELL_COORDINATOR_API_ADAPTER_REGISTRY_H_
#define SHARDWELL_COORDINATOR_API_ADAPTER_REGISTRY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "checkpoint/adapter.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Keeps each adapter in memory from when it is loaded, so that its files may then change. A request
// shares the adapter that it has found, and so keeps it if the name is unloaded or given to
// another. The class is thread-safe.
class AdapterRegistry {
 public:
  using Packed = std::shared_ptr<const PackedAdapter>;

  struct Options {
    // Reads the adapter at a path, and checks that it fits the model. It is null without
    // --enable-lora. A copy of it may outlive the registry.
    std::function<absl::StatusOr<Packed>(const std::string& path)> read;
    // The names of the model itself, which no adapter may have.
    std::vector<std::string> model_names;
    int max_rank = 0;
    // The most that all the adapters may take together.
    uint64_t max_bytes = 0;
  };

  explicit AdapterRegistry(Options options) : options_(std::move(options)) {}

  // Reads an adapter, which may be slow, and adds it. If that fails, or `stop` is requested first,
  // nothing has changed.
  absl::StatusOr<v1::LoraAdapter> Load(const v1::LoadLoraAdapterRequest& request,
                                       const std::stop_token& stop);
  // Adds an adapter that has been read already.
  absl::StatusOr<v1::LoraAdapter> Add(const v1::LoadLoraAdapterRequest& request, Packed packed);
  // Removes an adapter, and returns what it was.
  absl::StatusOr<v1::LoraAdapter> Unload(std::string_view name);

  // Returns the adapter that a request's `model` names. That is null if the name is empty or the
  // model's own, and NOT_FOUND if it is unknown.
  absl::StatusOr<Packed> Find(std::string_view name) const;
  absl::Status UnknownModelError(std::string_view name) const;
  // Returns the adapters in the order of their names.
  std::vector<v1::LoraAdapter> List() const;

 private:
  struct Entry {
    v1::LoraAdapter description;
    Packed packed;
  };

  absl::Status CheckEnabled() const;
  // Checks all that can be known of `request` without reading the adapter.
  absl::Status CheckName(const v1::LoadLoraAdapterRequest& request) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const Options options_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ADAPTER_REGISTRY_H_

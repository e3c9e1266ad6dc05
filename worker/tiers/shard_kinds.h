// What one rank's shards are, in the store and between ranks alike.
#ifndef SHARDWELL_WORKER_TIERS_SHARD_KINDS_H_
#define SHARDWELL_WORKER_TIERS_SHARD_KINDS_H_

#include <atomic>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "cache_store/shard_store.h"
#include "checkpoint/weights.h"
#include "proto/step.pb.h"
#include "worker/tiers/host_tier.h"

namespace shardwell {

// Holds the ShardKind of each cache class. A block has a shard for each class of its pool, whose
// payloads follow each other in a HostBlock. A kind's namespace depends on the weights'
// fingerprint, so no shard can be made or verified until the kinds are *open*. Thread-safe.
class ShardKinds {
 public:
  struct StoredClass {
    ShardKind kind;  // Its namespace is left empty.
    bool needed_for_hit = true;
    bool belongs_to_mtp = false;  // Whether the MTP module's weights compute it.
  };

  struct Options {
    std::vector<StoredClass> classes;
    NamespaceInputs identity;  // It lacks the weights' fingerprint.
    // Tells how the MTP module's checkpoint is quantised. It is empty if that is as the model's is.
    std::string mtp_quantization;
    ShardStore::Reuse reuse = ShardStore::Reuse::kExact;
  };

  // Reads and verifies the payload of one class, as ShardStore::Load does.
  using Loader = absl::FunctionRef<absl::StatusOr<ShardStore::Loaded>(
      int cache_class, ShardStore::Reuse reuse, std::span<std::byte> payload)>;

  explicit ShardKinds(Options options) : options_(std::move(options)) {}
  ~ShardKinds() { StopOpening(); }

  // Waits for the fingerprint of small weights, and hashes large ones in the background. What is
  // small depends on whether the rank `has_store`.
  // `mtp_weights` is null unless the MTP module has a checkpoint of its own. The weights must last
  // until StopOpening.
  void Open(const WeightSource& weights, const WeightSource* mtp_weights, bool has_store);
  void StopOpening();

  // Fails with DEADLINE_EXCEEDED unless the kinds are open.
  absl::Status CheckOpen() const;
  // Returns a kind with its namespace. The kinds must be open.
  const ShardKind& kind(int cache_class) const { return kinds_[cache_class]; }
  const std::vector<StoredClass>& classes() const { return options_.classes; }

  // Fills `out` with the payloads of `classes`. One that a hit does not need may be missing, and
  // `out` says so.
  absl::StatusOr<ShardStore::Loaded> ReadBlock(std::span<const int> classes, Loader load,
                                               HostBlock& out) const;

 private:
  absl::Status NameNamespaces(const WeightSource& weights, const WeightSource* mtp_weights);

  const Options options_;
  std::vector<ShardKind> kinds_;  // By cache class. It is set once, before open_ is.
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  absl::Notification tried_;
  std::jthread thread_;
};

BlockIdentity IdentityOf(const rank::Block& block);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_SHARD_KINDS_H_

// A connected worker, as the coordinator knows it.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "proto/rank.pb.h"

namespace shardwell {

class Group;

// Never reused: a worker that attaches again has a new one, which fences off all that it did
// before.
enum class WorkerId : uint64_t {};

// The result of a step with a million tokens, each with 20 logprobs.
inline constexpr int kMaxWorkerMessageBytes = 256 << 20;

// Shared, so that a plan is built once for all ranks.
using SharedMessage = std::shared_ptr<const rank::CoordinatorMessage>;

// A worker's stream. Neither function blocks or calls back.
struct Link {
  std::string address;  // The worker's IP address, as seen from here.
  std::function<void(SharedMessage)> send;
  std::function<void()> close;
};

// The part of its self-check that a GPU rank is in.
struct RunningCheck {
  GpuFeature feature;
  absl::Time since;
};

struct Member {
  WorkerId id{};
  Link link;
  rank::Register registration;
  absl::Time heard;

  std::optional<rank::Prepared> prepared;
  std::string weights;    // Their fingerprint, once it is known.
  bool verified = false;  // They are the cluster's.
  std::optional<int> held_rank;
  absl::Time idle_since;

  // Set by the group that it has a seat in.
  Group* group = nullptr;
  int rank = 0;
  uint64_t ticket = 0;
  absl::Time seated_at;
  std::optional<rank::Loaded> loaded;
  std::optional<absl::Time> must_leave_by;  // It has yet to answer an Abort.
  std::optional<RunningCheck> check;
  int suspicion = 0;  // Grows with each epoch that fails for no known rank's fault.

  std::optional<absl::Time> serves_until;  // It has asked to stop.
  std::optional<absl::Time> dismissed_at;
  v1::StoreStatus store;

  const std::string& host() const { return registration.host(); }
  // Like "worker-3 (pid 41 on node-a)".
  std::string Name() const;
  // Equal for prepared workers that may be in one group.
  std::string Kind() const { return prepared->device() + " " + registration.build(); }
  bool IsSpare() const { return verified && group == nullptr && !serves_until && !dismissed_at; }

  void Send(rank::CoordinatorMessage message) const;
  v1::WorkerStatus Describe(const char* state) const;
};

// What a peer wrote, made fit for one line of a log.
std::string Printable(std::string_view text);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MEMBER_H_

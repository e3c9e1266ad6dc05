// Collectives over host memory.
#ifndef SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_
#define SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/collective.h"

namespace shardwell {

// Rounds in which every rank shows one message, of the same size, to all the others.
class Exchange {
 public:
  // Keeps a message in the L2 cache, and a group's shared memory at a megabyte for two ranks.
  static constexpr int kMaxFloats = 1 << 16;

  virtual ~Exchange() = default;

  // Where to write this round's message.
  virtual float* Outbox() = 0;

  // Sends the first `count` floats of the outbox, and waits for the others'. Returns all messages,
  // by rank; they stay valid until the next Swap.
  virtual absl::StatusOr<std::span<const float* const>> Swap(int count) = 0;

  // As Collective::Abort.
  virtual void Abort() = 0;
};

// `exchange` is null in a group of one, whose calls do nothing, on any backend.
std::unique_ptr<Collective> MakeHostCollective(std::unique_ptr<Exchange> exchange);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_

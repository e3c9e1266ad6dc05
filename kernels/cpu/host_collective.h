// A Collective over host memory, which works on any transport that implements Exchange.
#ifndef SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_
#define SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/collective.h"

namespace shardwell {

// The transport under a host collective. It works in rounds: in each, every rank sends one message
// to all the others, and all the messages have the same size.
class Exchange {
 public:
  // The size of the largest message. It keeps a message in the L2 cache, and the shared memory of
  // two ranks at one megabyte.
  static constexpr int kMaxFloats = 1 << 16;

  virtual ~Exchange() = default;

  // Returns the buffer of kMaxFloats floats in which to write this round's message.
  virtual float* Outbox() = 0;

  // Sends the first `count` floats of the outbox, and waits for the other ranks' messages. Returns
  // every rank's message, this one's included, in rank order. They stay valid until the next Swap.
  virtual absl::StatusOr<std::span<const float* const>> Swap(int count) = 0;

  // Makes current and later waits fail with ABORTED. Any thread may call it.
  virtual void Abort() = 0;
};

// Returns a collective that runs over `exchange`. A group of one rank passes null, and gets a
// collective whose calls do nothing, which suits any backend.
std::unique_ptr<Collective> MakeHostCollective(std::unique_ptr<Exchange> exchange);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_HOST_COLLECTIVE_H_

// Puts together the LoRA adapters that a coordinator sends in chunks.
#ifndef SHARDWELL_WORKER_ADAPTER_RECEIVER_H_
#define SHARDWELL_WORKER_ADAPTER_RECEIVER_H_

#include <map>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "base/sha256.h"
#include "proto/step.pb.h"

namespace shardwell {

// Serves one epoch, on the thread that reads the coordinator's messages, so that steps go on
// meanwhile. It is not thread-safe.
class AdapterReceiver {
 public:
  // A whole adapter, whose bytes have the digest that `order` names.
  struct Received {
    rank::LoadAdapter order;
    std::string bytes;
  };

  // Expects the chunks of an adapter, in place of any others for its slot.
  absl::Status Expect(const rank::LoadAdapter& order);
  // Takes a chunk. Returns the request for the next one, or the adapter if that was the last.
  absl::StatusOr<std::variant<rank::AdapterRequest, Received>> Add(const rank::AdapterChunk& chunk);

 private:
  struct Transfer {
    Received adapter;
    Sha256 hash;
  };

  std::map<int, Transfer> transfers_;  // By slot.
};

// Returns the request for the chunk at `offset` of the adapter that `order` names.
rank::AdapterRequest RequestChunk(const rank::LoadAdapter& order, uint64_t offset);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_ADAPTER_RECEIVER_H_

#ifndef SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_
#define SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "worker/model/decoder.h"
#include "worker/step/graph_cache.h"
#include "worker/step/kv_binding.h"
#include "worker/step/slot.h"

namespace shardwell {

// Drafts with the decoder's head: a pass for each token, each fed the head's own state from the one
// before. The KV that those write is replaced when the drafts are verified. The references must
// outlive it.
struct MtpDrafter {
  struct Request {
    const Slot* slot;         // All but its last token is computed.
    Decoder::StateRow state;  // That predicted its last token.
    int length;
    std::vector<TokenId>* drafts;  // Empty at first. Stays short if the head's logits are broken.
  };

  absl::Status Draft(std::span<const Request> requests, Collective& collective) const;

  Backend& backend;
  Decoder& decoder;
  const KvPools& pools;
  GpuKvBinding& binding;
  GraphCache& graphs;
  int sampled_vocab;

 private:
  // Gives each one more draft, and drops those that are then done.
  absl::Status Extend(std::vector<Request>& requests, Collective& collective) const;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_

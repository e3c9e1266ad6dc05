// The part of the GPU self-check that covers the gated delta net.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_DELTA_NET_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_DELTA_NET_CHECK_H_

#include "absl/status/status.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Compares a prefill, a snapshot, a hit and drafts with the reference backend's, for the first of
// this rank's heads. It does nothing if the model has no recurrent layers.
absl::Status CheckDeltaNet(Backend& gpu, Backend& reference, const Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_DELTA_NET_CHECK_H_

// The part of the self-check that tests the kernels of LoRA.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_LORA_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_LORA_CHECK_H_

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Compares batches that mix made-up adapters and the base model with the reference backend, under
// whichever fast paths the GPU now uses. It does nothing if the decoder has no adapter slots.
absl::Status CheckLora(Backend& gpu, Backend& reference, const Decoder& decoder,
                       bool from_graph = false);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_LORA_CHECK_H_

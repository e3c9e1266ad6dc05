// The part of the GPU self-check that covers latent attention and its indexer.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_LATENT_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_LATENT_CHECK_H_

#include "absl/status/status.h"
#include "worker/diagnostics/feature_trials.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Compares the choice of tokens and attention over them with the reference backend's, for the first
// of this rank's heads, with the fast paths that the GPU now uses. It does nothing if the model has
// no latent attention.
absl::Status CheckLatentAttention(Backend& gpu, Backend& reference, const Decoder& decoder);

// Compares FlashInfer's kernel with our own, in prefill and in decode, with all of the rank's
// heads. It does nothing if that kernel does not take the model. It changes the features that are
// on.
absl::Status CheckFlashInferMla(Backend& gpu, FeatureTrials& trials, const Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_LATENT_CHECK_H_

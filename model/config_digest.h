// The digest of a model's configuration, which is part of the identity of every stored block.
#ifndef SHARDWELL_MODEL_CONFIG_DIGEST_H_
#define SHARDWELL_MODEL_CONFIG_DIGEST_H_

#include "base/sha256.h"
#include "model/model_config.h"

namespace shardwell {

// Covers every field that decides what the model computes. It does not depend on how config.json
// spelled them, or on whether an MTP module is in use.
//
// The fields that store format 1 knew are hashed as they were then. Any other field of ModelConfig,
// or of a struct within it, is found by reflection, and is hashed under its own name unless it has
// its default value. So no new field can be forgotten, and none changes an existing model's digest.
// Renaming such a field does change digests, which model_test.cc would notice.
Digest DigestOf(const ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_CONFIG_DIGEST_H_

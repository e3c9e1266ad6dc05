// Reads a LoRA adapter that PEFT has saved.
#ifndef SHARDWELL_CHECKPOINT_ADAPTER_H_
#define SHARDWELL_CHECKPOINT_ADAPTER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

struct ModelConfig;
struct ModelLocation;

// These are the limits on an adapter's rank, and on the size of its packed form.
inline constexpr int kMaxAdapterRank = 512;
inline constexpr uint64_t kMaxAdapterBytes = uint64_t{16} << 30;

// An adapter as one string, which is all that a rank needs of it. Two folders that hold the same
// matrices and scales give the same string.
struct PackedAdapter {
  std::string digest;  // The SHA-256 of `bytes`, in hexadecimal.
  int rank = 0;        // The largest rank among its matrices.
  std::string bytes;
};

// Reads the adapter in a folder or on a hub, and checks it against the model. It refuses, by name,
// the features of PEFT that a rank cannot compute. It may be slow, and any thread may call it.
absl::StatusOr<std::shared_ptr<const PackedAdapter>> ReadAdapter(const ModelLocation& location,
                                                                 const ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_ADAPTER_H_

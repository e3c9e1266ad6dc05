// Where a rank reads its slices of the weights from.
#ifndef SHARDWELL_CHECKPOINT_WEIGHTS_H_
#define SHARDWELL_CHECKPOINT_WEIGHTS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "base/sha256.h"
#include "base/types.h"

namespace shardwell {

// A tensor as the config expects it. A vector has one row.
struct TensorSpec {
  std::string name;
  int rows = 1;
  int cols = 0;
  bool is_vector = false;
};

// Thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // The tensors that are stored. Empty for a source that makes up whatever is asked of it.
  virtual std::vector<std::string> StoredNames() const = 0;

  // The tensor's element type, or an error if it is missing or has another shape.
  virtual absl::StatusOr<DType> Describe(const TensorSpec& tensor) const = 0;

  // Writes a rectangle of the tensor to `out`, row after row, as `dtype`.
  virtual absl::Status Read(const TensorSpec& tensor, Range rows, Range cols, DType dtype,
                            void* out) const = 0;

  // The bytes that Fingerprint may have to read.
  virtual uint64_t StoredBytes() const = 0;

  // Equal for sources that read the very same files, as they now are. Quick.
  virtual std::string Stamp() const = 0;

  // Identifies every weight, whatever slice of them this process reads. May be slow; gives up with
  // CANCELLED once `cancelled` is true.
  virtual absl::StatusOr<Digest> Fingerprint(const std::atomic<bool>& cancelled) const = 0;
};

// The tensors of these safetensors files. Fingerprints are remembered in `memo_directory`.
absl::StatusOr<std::unique_ptr<WeightSource>> OpenCheckpoint(const std::vector<std::string>& paths,
                                                             std::string memo_directory);

// Small random weights that depend only on the seed, the tensor's name and the element's index.
std::unique_ptr<WeightSource> MakeDummyWeights(uint64_t seed, DType dtype);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_WEIGHTS_H_

// The WeightSource that reads a checkpoint's safetensors files.
#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/module_patterns.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/weights.h"
#include "model/mlp.h"

namespace shardwell {
namespace {

// A staging buffer of this size stays in a core's cache while columns are copied out of it.
constexpr size_t kStagingBytes = size_t{256} << 10;
// Rows are read one by one if more than this many unwanted bytes lie between them. Copying this
// much from the page cache takes about as long as one more system call.
constexpr size_t kMaxGapBytes = size_t{8} << 10;

// The largest published checkpoints have about 200,000 tensors.
constexpr size_t kMaxTensors = size_t{1} << 22;

constexpr absl::Duration kCancellationCheckInterval = absl::Milliseconds(20);

using NamedTensors = std::vector<std::pair<std::string, TensorEntry>>;

// A checkpoint may fuse a layer's experts into tensors whose first index is the expert. Their names
// are `experts.gate_up_proj` or `experts.down_proj`, followed by one of these suffixes.
struct FusedTensor {
  std::string_view suffix;
  std::string_view alone;  // The last part of the name that one expert's tensor has.
  size_t dimensions;
  bool is_bytes;  // Otherwise it holds floats of 16 or 32 bits.
};
constexpr FusedTensor kFusedTensors[] = {{"", "weight", 3, false},
                                         {"_bias", "bias", 2, false},
                                         // MXFP4 has 16 bytes of values for each scale.
                                         {"_blocks", "weight_packed", 4, true},
                                         {"_scales", "weight_scale", 3, true}};

bool Fits(const FusedTensor& fused, const TensorEntry& entry) {
  const std::optional<DType> dtype = ParseSafetensorsDType(entry.dtype);
  return (fused.is_bytes ? entry.dtype == "U8" : dtype && dtype != DType::kFp8) &&
         entry.shape.size() == fused.dimensions && entry.begin != entry.end &&
         entry.shape[0] <= kMaxExperts;
}

// Returns each expert's part of a fused tensor, as `experts.N.gate_up_proj.weight` and so on. It
// returns any other tensor as it is.
NamedTensors SplitFusedExperts(const std::string& name, TensorEntry entry) {
  for (const std::string_view module : {"gate_up_proj", "down_proj"}) {
    for (const FusedTensor& fused : kFusedTensors) {
      if (!name.ends_with(absl::StrCat(".experts.", module, fused.suffix)) || !Fits(fused, entry))
        continue;
      std::vector<int64_t> shape(entry.shape.begin() + 1, entry.shape.end());
      if (shape.size() == 3) shape = {shape[0], shape[1] * shape[2]};
      const std::string prefix = name.substr(0, name.rfind('.') + 1);
      const uint64_t bytes = (entry.end - entry.begin) / entry.shape[0];
      NamedTensors parts;
      for (uint64_t begin = entry.begin; begin < entry.end; begin += bytes) {
        parts.emplace_back(absl::StrCat(prefix, parts.size(), ".", module, ".", fused.alone),
                           TensorEntry{entry.dtype, shape, begin, begin + bytes});
      }
      return parts;
    }
  }
  return {{name, std::move(entry)}};
}

class CheckpointWeights final : public WeightSource {
 public:
  explicit CheckpointWeights(std::string memo_directory)
      : memo_directory_(std::move(memo_directory)) {}

  // Opens a safetensors file and indexes its tensors.
  absl::Status AddFile(const std::string& path) {
    ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
    std::string stamp = FileStamp(file);
    ASSIGN_OR_RETURN(SafetensorsHeader header, ReadSafetensorsHeader(file));
    for (auto& [stored_name, entry] : header.tensors) {
      if (absl::StrContains(stored_name, ".lora_A.")) {
        return Invalid(path, " has tensor ", stored_name,
                       " of a LoRA adapter among the model's own; merge the two with PEFT's "
                       "merge_and_unload, or save the adapter alone and give it to --lora-modules");
      }
      for (auto& [name, part] :
           SplitFusedExperts(UnwrapTensorName(stored_name), std::move(entry))) {
        const uint64_t offset = header.data_offset + part.begin;
        if (!tensors_.emplace(name, IndexedTensor{files_.size(), offset, std::move(part)}).second) {
          return Invalid("tensor ", name, " is in the checkpoint more than once");
        }
      }
      if (tensors_.size() > kMaxTensors) {
        return Invalid("the checkpoint has more than ", kMaxTensors, " tensors");
      }
    }
    files_.push_back({std::move(file), std::move(stamp)});
    return absl::OkStatus();
  }

  std::vector<std::string> StoredNames() const override {
    std::vector<std::string> names;
    names.reserve(tensors_.size());
    for (const auto& [name, stored] : tensors_) names.push_back(name);
    return names;
  }

  bool generated() const override { return false; }

  const TensorEntry* Find(const std::string& name) const override {
    const auto it = tensors_.find(name);
    return it != tensors_.end() ? &it->second.entry : nullptr;
  }

  absl::StatusOr<DType> Describe(const TensorSpec& tensor) const override {
    const auto it = tensors_.find(tensor.name);
    if (it == tensors_.end()) {
      return Invalid("the checkpoint has no tensor ", tensor.name, ", which config.json calls for");
    }
    const TensorEntry& entry = it->second.entry;
    const std::optional<DType> dtype = ParseSafetensorsDType(entry.dtype);
    if (!dtype || dtype == DType::kFp8) {
      return Invalid("tensor ", tensor.name, " is ", entry.dtype,
                     "; only BF16, F16 and F32 are supported, and for a quantised matrix F8_E4M3 "
                     "and integers");
    }
    std::vector<int64_t> shape = {tensor.rows, tensor.cols};
    if (tensor.is_vector) shape.erase(shape.begin());
    if (tensor.is_depthwise) shape.insert(shape.begin() + 1, 1);
    if (entry.shape != shape) {
      return Invalid("tensor ", tensor.name, " has shape [", absl::StrJoin(entry.shape, ", "),
                     "], but config.json calls for [", absl::StrJoin(shape, ", "), "]");
    }
    return *dtype;
  }

  absl::Status Read(const TensorSpec& tensor, Range rows, Range cols, DType dtype,
                    void* out) const override {
    ASSIGN_OR_RETURN(const DType stored_dtype, Describe(tensor));
    const auto size = static_cast<int>(SizeOf(stored_dtype));
    const size_t row_bytes = tensor.cols * SizeOf(stored_dtype);
    const Range bytes{cols.begin * size, cols.end * size};
    if (stored_dtype == dtype) return ReadBytes(tensor.name, row_bytes, rows, bytes, out);
    return ForEachRow(tensor.name, row_bytes, rows, bytes, [&](size_t row, const char* from) {
      char* target = static_cast<char*>(out) + row * cols.size() * SizeOf(dtype);
      Convert(from, stored_dtype, target, dtype, cols.size());
    });
  }

  absl::Status ReadBytes(const std::string& name, size_t row_bytes, Range rows, Range bytes,
                         void* out) const override {
    if (bytes.size() == row_bytes) {
      const IndexedTensor& stored = tensors_.at(name);
      return files_[stored.file].file.ReadAt(stored.offset + rows.begin * row_bytes, out,
                                             rows.size() * row_bytes);
    }
    return ForEachRow(name, row_bytes, rows, bytes, [&](size_t row, const char* from) {
      std::copy_n(from, bytes.size(), static_cast<char*>(out) + row * bytes.size());
    });
  }

  uint64_t StoredBytes() const override {
    uint64_t total = 0;
    for (const OpenFile& opened : files_) total += opened.file.size();
    return total;
  }

  std::string Stamp() const override {
    Sha256 hash;
    hash.Field("boot", BootId());
    for (const OpenFile& opened : files_) hash.Field("file", FileStamp(opened.file));
    return ToHex(hash.Finish());
  }

  // One caller hashes at a time, so that another can take its result.
  absl::StatusOr<Digest> Fingerprint(const std::atomic<bool>& cancelled) const override {
    {
      const auto is_idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !is_hashing_; };
      const absl::MutexLock lock(mutex_);
      while (!mutex_.AwaitWithTimeout(absl::Condition(&is_idle), kCancellationCheckInterval)) {
        if (cancelled) return absl::CancelledError("the fingerprint is no longer wanted");
      }
      if (fingerprint_) return *fingerprint_;
      is_hashing_ = true;
    }
    absl::StatusOr<Digest> fingerprint = HashFiles(cancelled);
    const absl::MutexLock lock(mutex_);
    is_hashing_ = false;
    if (fingerprint.ok()) fingerprint_ = *fingerprint;
    return fingerprint;
  }

 private:
  struct OpenFile {
    InputFile file;
    std::string stamp;  // The FileStamp from before anything was read.
  };
  struct IndexedTensor {
    size_t file;      // An index into `files_`.
    uint64_t offset;  // Where the tensor's bytes start in that file.
    TensorEntry entry;
  };

  absl::StatusOr<Digest> HashFiles(const std::atomic<bool>& cancelled) const {
    Sha256 hash;
    for (const auto& [file, stamp] : files_) {
      ASSIGN_OR_RETURN(const std::string digest,
                       FingerprintFile(file, stamp, memo_directory_, cancelled));
      hash.Field("file", digest);
    }
    return hash.Finish();
  }

  // Calls `take` with the given bytes of each row, and the row's index within `rows`. Several rows
  // are read at once, including the unwanted bytes between them.
  absl::Status ForEachRow(const std::string& name, size_t row_bytes, Range rows, Range bytes,
                          absl::FunctionRef<void(size_t row, const char* bytes)> take) const {
    const IndexedTensor& stored = tensors_.at(name);
    const uint64_t start = stored.offset + rows.begin * row_bytes + bytes.begin;
    const size_t total_rows = rows.size();
    const size_t rows_per_read = row_bytes - bytes.size() > kMaxGapBytes
                                     ? 1
                                     : std::min(CeilDiv(kStagingBytes, row_bytes), total_rows);
    const auto staging = std::make_unique_for_overwrite<char[]>(rows_per_read * row_bytes);
    for (size_t first = 0; first < total_rows; first += rows_per_read) {
      const size_t count = std::min(rows_per_read, total_rows - first);
      RETURN_IF_ERROR(files_[stored.file].file.ReadAt(start + first * row_bytes, staging.get(),
                                                      (count - 1) * row_bytes + bytes.size()));
      for (size_t row = 0; row < count; ++row) take(first + row, &staging[row * row_bytes]);
    }
    return absl::OkStatus();
  }

  const std::string memo_directory_;
  std::vector<OpenFile> files_;
  std::map<std::string, IndexedTensor> tensors_;
  // A file that was written a moment ago, as a trainer's is, gets no memo on disk.
  mutable absl::Mutex mutex_;
  mutable std::optional<Digest> fingerprint_ ABSL_GUARDED_BY(mutex_);
  mutable bool is_hashing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightSource>> OpenCheckpoint(const std::vector<std::string>& paths,
                                                             std::string memo_directory) {
  auto weights = std::make_unique<CheckpointWeights>(std::move(memo_directory));
  for (const std::string& path : paths) RETURN_IF_ERROR(weights->AddFile(path));
  return weights;
}

}  // namespace shardwell

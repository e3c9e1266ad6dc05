#include "worker/check_weights.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/host.h"
#include "base/status.h"
#include "kernels/cuda/runtime/counting_runtime.h"
#include "worker/assign_options.h"
#include "worker/device.h"
#include "worker/model/decoder.h"

namespace shardwell {
namespace {

// A buffer of this size stays in a core's cache between being read and being looked at.
constexpr size_t kReadBytes = size_t{256} << 10;
constexpr int kMaxThreads = 8;

// Returns whether any element of `words` has all of the bits `nan_bits`, which is a pattern for one
// word. `low_bits` has the lowest of those bits in each element. Adding it to them carries into the
// element's sign bit exactly if they are all set.
bool AnyHasAll(std::span<const uint64_t> words, uint64_t nan_bits, uint64_t low_bits) {
  uint64_t sums = 0;
  for (const uint64_t word : words) sums |= (word & nan_bits) + low_bits;
  return (sums & (nan_bits + low_bits)) != 0;
}

// A value is not finite if its exponent is all ones. In FP8, the mantissa must be too.
bool AnyIsNotFinite(std::span<const uint64_t> words, DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return AnyHasAll(words, 0x7F800000'7F800000, 0x00800000'00800000);
    case DType::kF16:
      return AnyHasAll(words, 0x7C007C00'7C007C00, 0x04000400'04000400);
    case DType::kBF16:
      return AnyHasAll(words, 0x7F807F80'7F807F80, 0x00800080'00800080);
    case DType::kFp8:
      return AnyHasAll(words, 0x7F7F7F7F'7F7F7F7F, 0x01010101'01010101);
  }
  __builtin_unreachable();
}

absl::Status CheckTensorValues(const WeightSource& weights, const std::string& name,
                               const std::atomic<bool>& cancelled) {
  const TensorEntry& entry = *weights.Find(name);
  const std::optional<DType> dtype = ParseSafetensorsDType(entry.dtype);
  if (!dtype) return absl::OkStatus();
  const uint64_t total = entry.end - entry.begin;
  std::vector<uint64_t> words;
  // The tensor is read as rows of kReadBytes, of which the last may be cut short.
  for (int row = 0; row * kReadBytes < total; ++row) {
    if (cancelled) return absl::CancelledError();
    const size_t bytes = std::min<uint64_t>(kReadBytes, total - row * kReadBytes);
    words.resize(CeilDiv(bytes, sizeof(uint64_t)));
    words.back() = 0;
    RETURN_IF_ERROR(weights.ReadBytes(name, kReadBytes, {row, row + 1},
                                      {0, static_cast<int>(bytes)}, words.data()));
    if (AnyIsNotFinite(words, *dtype)) return Invalid("tensor ", name, " holds NaN or an infinity");
  }
  return absl::OkStatus();
}

}  // namespace

// The load is that of a single rank, on a GPU that only counts memory. Which tensors a model needs
// depends on neither the device nor the type that it computes in.
absl::Status CheckTensors(const rank::Assign& assign, const ModelSource& source) {
  const std::unique_ptr<cuda::Runtime> runtime =
      cuda::MakeCountingRuntime(std::numeric_limits<int64_t>::max());
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                   OpenGpu(*runtime, /*ordinal=*/0, /*threads=*/1, ComputeOptions{}));
  const BackendTraits traits = backend->traits();
  Decoder decoder(source.config, ShardingOf(assign, source.config, traits, /*rank=*/0, /*size=*/1),
                  *backend, DecoderOptionsOf(assign));
  return decoder.Load({*source.weights, source.mtp_weights.get()}, WeightFormatOf(assign, traits));
}

absl::Status CheckValues(const WeightSource& weights, int part, int parts,
                         const std::atomic<bool>& cancelled) {
  const std::vector<std::string> names = weights.StoredNames();
  std::atomic<size_t> next = part;
  std::vector<absl::Status> results(std::min(UsableCores(), kMaxThreads));
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (absl::Status& result : results) {
      threads.emplace_back([&, &result = result] {
        while (result.ok()) {
          const size_t index = next.fetch_add(parts);
          if (index >= names.size()) break;
          result = CheckTensorValues(weights, names[index], cancelled);
        }
      });
    }
  }
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

}  // namespace shardwell

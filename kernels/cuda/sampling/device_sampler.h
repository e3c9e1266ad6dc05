// The host side of sampling on the GPU.
#ifndef SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_
#define SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_

#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/sampling/sample_params.h"

namespace shardwell::cuda {

// Implements Backend::SampleRows. Only tokens, and the logprobs that were asked for, leave the
// device. The class is not thread-safe, and `queue` must outlive it.
class DeviceSampler {
 public:
  explicit DeviceSampler(Queue& queue) : queue_(queue) {}

  // Looks up the kernels. Call it before the other methods.
  absl::Status Init();
  // Samples a token from each row of `logits`, and waits for the results.
  absl::Status Run(View logits, std::span<const SampleRow> rows, std::span<Sample> out);

  // Implements Accelerator::SampleShares.
  absl::StatusOr<std::vector<int32_t>> RunOnShare(const LogitShare& share, Collective& collective,
                                                  std::span<const SampleRow> rows,
                                                  std::span<Sample> out);

 private:
  // An array on the host, and a device buffer with room for `capacity` of its elements.
  template <typename T>
  struct Mirrored {
    std::vector<T> host;
    Buffer memory;
    size_t capacity = 0;

    T* device() const { return static_cast<T*>(memory.get()); }
  };

  // Appends a row, its edits, its mask and room for its results to the host arrays.
  void AddRow(const SampleRow& row);
  // Fills the host arrays for `rows`.
  void AddRows(std::span<const SampleRow> rows);
  // Grows the device buffer, without keeping its contents, if `count` elements do not fit it.
  template <typename T>
  absl::Status Reserve(Mirrored<T>& array, size_t count);
  // Uploads the host arrays, and returns them with `logits` as a kernel's inputs.
  absl::StatusOr<SampleInputs> Upload(View logits, TokenId first_token);
  // Waits for the results, and writes those that have a token to `out`.
  absl::Status Download(std::span<Sample> out);

  Queue& queue_;
  Kernel<SampleParams> sample_;
  Kernel<ProposeParams> propose_;
  Kernel<DecideParams> decide_;
  Mirrored<DeviceSampleRow> rows_;
  Mirrored<LogitEdit> edits_;
  Mirrored<uint8_t> masks_;
  // Maps a mask's host address to its offset in `masks_`. Rows often share a mask, which is then
  // uploaded once.
  std::map<const char*, int> mask_offsets_;
  Mirrored<TokenValue> results_;
  // This rank's proposals, and then all ranks'. They never reach the host.
  Mirrored<Proposal> proposals_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_

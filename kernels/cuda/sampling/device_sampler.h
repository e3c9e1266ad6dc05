#ifndef SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_
#define SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_

#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/sampling/sample_params.h"

namespace shardwell::cuda {

// Backend::SampleRows. Only tokens, and the logprobs that were asked for, leave the device.
class DeviceSampler {
 public:
  explicit DeviceSampler(Queue& queue) : queue_(queue) {}

  absl::Status Init() { return kernel_.Find(queue_.device()); }
  absl::Status Run(View logits, std::span<const SampleRow> rows, std::span<Sample> out);

 private:
  // An array on the host, and its twin on the device.
  template <typename T>
  struct Mirrored {
    std::vector<T> host;
    Buffer memory;
    size_t capacity = 0;

    T* device() const { return static_cast<T*>(memory.get()); }
  };

  void AddRow(const SampleRow& row);
  template <typename T>
  absl::Status Reserve(Mirrored<T>& array);

  Queue& queue_;
  Kernel<SampleParams> kernel_;
  Mirrored<DeviceSampleRow> rows_;
  Mirrored<LogitEdit> edits_;
  Mirrored<uint8_t> masks_;
  std::map<const char*, int> mask_places_;  // Rows often share a mask.
  Mirrored<TokenValue> results_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_SAMPLING_DEVICE_SAMPLER_H_

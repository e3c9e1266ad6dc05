// Rounds activations to FP8, for the libraries' products on the FP8 tensor cores.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_FP8_ACTIVATIONS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_FP8_ACTIVATIONS_H_

#include "kernels/cuda/gemm/quantized_params.h"
#include "kernels/cuda/runtime/scratch.h"

namespace shardwell::cuda {

// Holds the rounded activations of one product at a time. `queue` must outlive it.
class Fp8Activations {
 public:
  struct Rows {
    View values;
    const float* scales;  // As in QuantizeRowsParams.
  };

  explicit Fp8Activations(Queue& queue) : queue_(queue), scratch_(queue) {}

  // Looks up the kernel for activations of type `dtype`. Call it before the other methods.
  absl::Status Init(DType dtype) { return kernel_.Find(queue_.device(), VariantOf(dtype)); }

  // Makes room for `rows` rows that are padded to `inputs`. It fails as Scratch::Reserve does.
  bool Reserve(int rows, size_t inputs) {
    // The MTP module's largest step has one token less than the model's, and must cover it.
    constexpr int kRowGranule = 256;
    return scratch_.Reserve(RoundUp(rows, kRowGranule) *
                            (inputs + CeilDiv<size_t>(inputs, kScaleBlock) * sizeof(float)));
  }

  // Queues the rounding of `rows` rows, for which there must be room. The other arguments are those
  // of QuantizeRowsParams.
  Rows Round(View in, const int32_t* row_tokens, int rows, bool by_blocks) {
    const View values{scratch_.data(), rows, in.cols, in.stride, DType::kFp8};
    auto* scales = static_cast<float*>(values.At(rows, 0));
    queue_.Launch(kernel_, rows, {in, row_tokens, values, by_blocks, scales});
    return {values, scales};
  }

 private:
  Queue& queue_;
  Kernel<QuantizeRowsParams> kernel_;
  Scratch scratch_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_FP8_ACTIVATIONS_H_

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

  // These queue the rounding of a matrix's rows, and of a row for each choice in `routes`. There
  // must be room for them. QuantizeRowsParams explains the other arguments.
  Rows Round(View in, bool by_blocks) {
    return Launch({.in = in, .by_blocks = by_blocks}, in.rows);
  }
  Rows RoundChoices(View in, const int32_t* row_tokens, const Routes& routes) {
    return Launch({.in = in,
                   .row_tokens = row_tokens,
                   .by_blocks = true,
                   .experts = routes.experts,
                   .starts = routes.starts},
                  routes.rows());
  }

 private:
  Rows Launch(QuantizeRowsParams params, int rows) {
    params.out = {scratch_.data(), rows, params.in.cols, params.in.stride, DType::kFp8};
    params.scales = static_cast<float*>(params.out.At(rows, 0));
    queue_.Launch(kernel_, rows, params);
    return {params.out, params.scales};
  }

  Queue& queue_;
  Kernel<QuantizeRowsParams> kernel_;
  Scratch scratch_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_FP8_ACTIVATIONS_H_

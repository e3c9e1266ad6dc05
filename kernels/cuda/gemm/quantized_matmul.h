// The host side of the operations on quantised weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_MATMUL_H_

#include <iterator>
#include <memory>

#include "kernels/cuda/gemm/cublas_fp8.h"
#include "kernels/cuda/gemm/quantized_params.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Our kernels run a product in one launch. If the matrix has an input order, another launch first
// copies the activations to a workspace in that order, as many rows at a time as fit. Any product
// can be captured in a graph.
//
// The candidates for one matrix are CublasFp8, the small-batch kernel and the tiled kernel. Only
// the last is batch invariant. The class is not thread-safe, and the references must outlive it.
class QuantizedMatmul {
 public:
  QuantizedMatmul(Queue& queue, Fp8Activations& fp8_activations);

  // Looks up the kernels for activations of type `dtype`. Call it before the other methods. The
  // workspace must hold a tall tile's rows of any matrix's inputs. Other work on the queue may use
  // it between two products.
  absl::Status Init(DType dtype, void* workspace, size_t workspace_bytes);

  // These queue Backend's MatMul, our kernel for MatMulExperts, and Embed.
  void Multiply(const MatrixProduct& work);
  void MultiplyExperts(const ExpertProduct& work);
  void Embed(const DeviceMatrix& table, Range held, const BatchView& batch, View out);

 private:
  // The kernels of one of kQuantizedVariants.
  struct Kernels {
    Kernel<SmallQuantizedGemmParams> small[2];  // These take up to 8 rows, and up to 16.
    Kernel<TiledQuantizedGemmParams> tiled[2];  // These have short tiles, and tall ones.
    Kernel<QuantizedEmbedParams> embed;
  };

  const Kernels& KernelsFor(const Encoding& encoding) const;
  // Multiplies activations that are in the matrix's order.
  void MultiplyInOrder(const MatrixProduct& work);
  absl::Status LaunchSmallBatch(const MatrixProduct& work);
  absl::Status LaunchTiled(const MatrixProduct& work);
  // Returns the workspace as a view of as many whole tall tiles of the matrix's inputs as fit.
  View WorkspaceFor(const DeviceMatrix& matrix, DType dtype) const;

  Queue& queue_;
  Fp8Activations& fp8_activations_;
  SimpleCandidate<MatrixProduct> small_batch_;
  SimpleCandidate<MatrixProduct> tiled_;
  // This runs whichever of the two suits the work.
  SimpleCandidate<MatrixProduct> own_kernels_;
  std::unique_ptr<CublasFp8> cublas_;  // This is null if it can never run.
  void* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
  Kernels kernels_[std::size(kQuantizedVariants)];
  Kernel<ReorderInputsParams> reorder_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_MATMUL_H_

// Instantiates and launches CUTLASS's grouped GEMM for Hopper, in bfloat16 and in FP8 with block
// scales.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <type_traits>

#include "kernels/cuda/runtime/native/hopper_libraries.h"

namespace shardwell::cuda {
namespace {

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Problem = cutlass::gemm::GroupProblemShape<cute::Shape<int, int, int>>;
using Scales = cutlass::detail::Sm90BlockwiseScaleConfig<1, kScaleBlock, kScaleBlock>;

// The types of one of the two kernels. To CUTLASS, our weights [n, k] are a column-major [k, n].
template <bool kFp8>
struct Grouped {
  using In = std::conditional_t<kFp8, cutlass::float_e4m3_t, cutlass::bfloat16_t>;
  using Out = cutlass::bfloat16_t;
  static constexpr int kInAlignment = 16 / sizeof(In);
  static constexpr int kOutAlignment = 16 / sizeof(Out);
  // A stage has 128 bytes of each row.
  using Tile = cute::Shape<cute::_128, cute::_128, cute::Int<128 / sizeof(In)>>;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
  using InLayout = std::conditional_t<kFp8, cute::tuple<RowMajor*, Scales::LayoutSFA*>, RowMajor*>;
  using WeightLayout =
      std::conditional_t<kFp8, cute::tuple<ColumnMajor*, Scales::LayoutSFB*>, ColumnMajor*>;
  using Schedule =
      std::conditional_t<kFp8,
                         cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperativeFP8Blockwise,
                         cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, RowMajor*, kOutAlignment,
      Out, RowMajor*, kOutAlignment,
      cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, In, InLayout, kInAlignment, In,
      WeightLayout, kInAlignment, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<Problem, Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
};

// Gives one of our arrays the type that CUTLASS has for the same bytes.
template <typename Theirs, typename Ours>
void PointAt(Theirs*& theirs, Ours* ours) {
  static_assert(sizeof(Theirs) == sizeof(Ours));
  theirs = static_cast<Theirs*>(static_cast<void*>(ours));
}

// A CuTe tuple stores only its members that are not constants, and must do so in our order.
static_assert([] {
  constexpr auto shape = __builtin_bit_cast(GroupShape, Problem::UnderlyingProblemShape{2, 3, 5});
  return shape.m == 2 && shape.n == 3 && shape.k == 5;
}());
// The kernel looks the scales up in these layouts, which must be those that GroupArrays describes.
constexpr auto kExample = cute::make_shape(7, 5 * kScaleBlock, 3 * kScaleBlock, 1);
static_assert(Scales::tile_atom_to_shape_SFA(kExample)(4, 2 * kScaleBlock, 0) == 2 * 7 + 4);
static_assert(Scales::tile_atom_to_shape_SFB(kExample)(4 * kScaleBlock, 2 * kScaleBlock, 0) ==
              2 * 5 + 4);

template <bool kFp8>
cudaError_t Launch(const GroupedGemmCall& call, cudaStream_t stream) {
  using Gemm = typename Grouped<kFp8>::Gemm;
  const GroupArrays& arrays = call.arrays;
  typename Gemm::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  arguments.problem_shape.num_groups = call.groups;
  PointAt(arguments.problem_shape.problem_shapes, arrays.shapes);
  PointAt(arguments.mainloop.ptr_A, arrays.in);
  PointAt(arguments.mainloop.dA, arrays.in_strides);
  PointAt(arguments.mainloop.ptr_B, arrays.weights);
  PointAt(arguments.mainloop.dB, arrays.weight_strides);
  if constexpr (kFp8) {
    PointAt(arguments.mainloop.ptr_SFA, arrays.in_scales);
    PointAt(arguments.mainloop.ptr_SFB, arrays.weight_scales);
  }
  PointAt(arguments.epilogue.ptr_D, arrays.out);
  PointAt(arguments.epilogue.dD, arrays.out_strides);
  arguments.epilogue.thread.alpha = 1;
  arguments.epilogue.thread.beta = 0;
  arguments.hw_info.sm_count = call.multiprocessors;
  if (const cudaError_t error = cudaGetDevice(&arguments.hw_info.device_id); error != cudaSuccess) {
    return error;
  }
  if (Gemm::can_implement(arguments) != cutlass::Status::kSuccess ||
      Gemm::get_workspace_size(arguments) > GroupedGemmCall::kWorkspaceBytes) {
    return cudaErrorNotSupported;
  }
  Gemm gemm;
  // CUTLASS clears CUDA's own error.
  return gemm.run(arguments, call.workspace, stream) == cutlass::Status::kSuccess
             ? cudaSuccess
             : cudaErrorLaunchFailure;
}

}  // namespace

cudaError_t LaunchLibraryKernel(const GroupedGemmCall& call, cudaStream_t stream) {
  return call.is_fp8 ? Launch<true>(call, stream) : Launch<false>(call, stream);
}

}  // namespace shardwell::cuda

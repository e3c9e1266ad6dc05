#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <bit>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace shardwell::cuda {
namespace {

// A GPU reads less than this in the time of a launch, so nothing is to be gained by choosing.
constexpr size_t kMinTunedBytes = size_t{4} << 20;
// Several times an L2 cache, so that each product's weights come from memory, as they do in a step.
constexpr size_t kColdBytes = size_t{256} << 20;
constexpr int kMaxCopies = 32;
constexpr size_t kTimedSuggestions = 4;

size_t WeightBytes(const GemmProblem& p) { return SizeOf(p.dtype) * p.outputs * p.inputs; }

}  // namespace

absl::Status Matmul::Init(DType dtype) {
  RETURN_IF_ERROR(small_[0].Find(queue_.device(), VariantOf(dtype) + "/8"));
  return small_[1].Find(queue_.device(), VariantOf(dtype) + "/16");
}

absl::Status Matmul::Run(const GemmProblem& problem, const GemmOperands& operands) {
  if (constexpr int kSlice = InvariantGemms::kMaxRows; invariant_ && problem.rows > kSlice) {
    for (int row = 0; row < problem.rows; row += kSlice) {
      GemmOperands slice = operands;
      slice.in =
          static_cast<const std::byte*>(operands.in) + SizeOf(problem.dtype) * row * problem.inputs;
      slice.out = static_cast<std::byte*>(operands.out) +
                  SizeOf(problem.out_dtype) * row * problem.out_stride;
      RETURN_IF_ERROR(Run(problem.WithRows(std::min(kSlice, problem.rows - row)), slice));
    }
    return absl::OkStatus();
  }
  auto it = chosen_.find(problem);
  if (it == chosen_.end()) {
    ASSIGN_OR_RETURN(const Method method, Choose(problem, operands));
    it = chosen_.emplace(problem, method).first;
  }
  return Launch(it->second, problem, operands);
}

absl::Status Matmul::Launch(const Method& method, const GemmProblem& problem,
                            const GemmOperands& operands) {
  if (method) return queue_.stream().Gemm(problem, *method, operands);
  queue_.Launch(small_[problem.rows <= 8 ? 0 : 1], problem.outputs / kSmallGemmOutputs,
                {.weights = operands.weights,
                 .bias = operands.bias,
                 .in = {const_cast<void*>(operands.in), problem.rows, problem.inputs,
                        static_cast<size_t>(problem.inputs), problem.dtype},
                 .out = {operands.out, problem.rows, problem.outputs, problem.out_stride,
                         problem.out_dtype}});
  return absl::OkStatus();
}

absl::StatusOr<Matmul::Method> Matmul::Choose(const GemmProblem& problem,
                                              const GemmOperands& operands) {
  if (invariant_) {
    ASSIGN_OR_RETURN(const GemmAlgorithm algorithm, invariant_->For(problem, operands));
    return Method(algorithm);
  }
  const GemmProblem shape = problem.WithRows(kSmallGemmRows);
  if (!tuned_.contains(shape)) {
    ASSIGN_OR_RETURN(auto methods, Tune(shape, operands));
    tuned_[shape] = std::move(methods);
  }
  if (problem.rows <= kSmallGemmRows) {
    const Method& method = tuned_[shape][std::bit_width<unsigned>(problem.rows - 1)];
    if (!method || queue_.device().Supports(problem, *method)) return method;
  }
  ASSIGN_OR_RETURN(const auto suggested, queue_.device().SuggestGemms(problem, /*unsplit=*/false));
  if (!suggested.empty()) return Method(suggested[0]);
  return absl::FailedPreconditionError(absl::StrCat("cuBLASLt cannot multiply ", problem.Describe(),
                                                    "; use another release of cuBLAS"));
}

absl::StatusOr<std::vector<Matmul::Method>> Matmul::Tune(GemmProblem problem,
                                                         GemmOperands operands) {
  std::vector<Method> methods(std::bit_width<unsigned>(kSmallGemmRows));
  if (WeightBytes(problem) < kMinTunedBytes) return methods;
  Device& device = queue_.device();
  const int copies = std::clamp(static_cast<int>(kColdBytes / WeightBytes(problem)), 1, kMaxCopies);
  RETURN_IF_ERROR(queue_.Await());
  const absl::StatusOr<Buffer> weights = device.Allocate(copies * WeightBytes(problem));
  if (absl::IsResourceExhausted(weights.status())) return methods;  // No reason to refuse a model.
  RETURN_IF_ERROR(weights.status());
  ASSIGN_OR_RETURN(const Buffer in,
                   device.Allocate(SizeOf(problem.dtype) * problem.rows * problem.inputs));
  ASSIGN_OR_RETURN(const Buffer out,
                   device.Allocate(SizeOf(problem.out_dtype) * problem.rows * problem.out_stride));
  operands = {weights->get(), operands.bias, in.get(), out.get(), operands.workspace};

  std::string times;
  for (size_t i = 0; i < methods.size(); ++i) {
    problem.rows = 1 << i;
    ASSIGN_OR_RETURN(const absl::Duration own, Time({}, problem, operands, copies));
    ASSIGN_OR_RETURN(auto suggested, device.SuggestGemms(problem, /*unsplit=*/false));
    suggested.resize(std::min(suggested.size(), kTimedSuggestions));
    absl::Duration best = absl::InfiniteDuration();
    for (const GemmAlgorithm& algorithm : suggested) {
      const absl::Duration time =
          Time(algorithm, problem, operands, copies).value_or(absl::InfiniteDuration());
      if (time < std::min(best, own)) methods[i] = algorithm;
      best = std::min(best, time);
    }
    absl::StrAppendFormat(&times, " %.1f/%.1f", absl::ToDoubleMicroseconds(own),
                          absl::ToDoubleMicroseconds(best));
  }
  LOG(INFO) << problem.outputs << " x " << problem.inputs
            << " weights by 1, 2, 4, 8 and 16 rows, in microseconds with our kernel/cuBLASLt:"
            << times;
  return methods;
}

// As a step runs them: with a short kernel before each, and from a graph if there can be one.
absl::StatusOr<absl::Duration> Matmul::Time(const Method& method, const GemmProblem& problem,
                                            GemmOperands operands, int copies) {
  auto* word = static_cast<uint32_t*>(operands.out);
  const auto* weights = static_cast<const std::byte*>(operands.weights);
  RETURN_IF_ERROR(Launch(method, problem, operands));
  const auto pass = [&] {
    for (int i = 0; i < copies; ++i) {
      queue_.CopyRows({.from = word, .to = word + 1, .moves = {1}, .words = 1});
      operands.weights = weights + i * WeightBytes(problem);
      RETURN_IF_ERROR(Launch(method, problem, operands));
    }
    return absl::OkStatus();
  };
  const std::unique_ptr<Recording> recording =
      queue_.eager() ? nullptr : queue_.Capture(pass).value_or(nullptr);
  absl::Duration best = absl::InfiniteDuration();
  for (int round = 0; round < 4; ++round) {
    const absl::Time start = absl::Now();
    if (recording != nullptr) {
      queue_.Replay(*recording);
    } else {
      RETURN_IF_ERROR(pass());
    }
    RETURN_IF_ERROR(queue_.Await());
    best = std::min(best, absl::Now() - start);
  }
  return best / copies;
}

}  // namespace shardwell::cuda

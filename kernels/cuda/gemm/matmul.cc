// Chooses between our GEMM kernels and cuBLASLt's algorithms, and times them.
#include "kernels/cuda/gemm/matmul.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace shardwell::cuda {
namespace {

// Smaller weights are not timed. A GPU reads them in the time of a launch, so no choice would gain
// anything.
constexpr size_t kMinTimedBytes = size_t{4} << 20;
// Timing cycles through copies of the weights that take about this much memory. It is several times
// an L2 cache, so each product's weights come from memory, as they do in a step.
constexpr size_t kColdBytes = size_t{256} << 20;
constexpr int kMaxCopies = 32;
// Only this many of cuBLASLt's suggestions are timed.
constexpr size_t kTimedSuggestions = 4;
// A method is timed this many times, and its best time counts.
constexpr int kTimingRounds = 4;

size_t WeightBytes(const GemmProblem& p) { return SizeOf(p.dtype) * p.outputs * p.inputs; }

// Returns a problem's key in GemmChoices. Problems share a key if their numbers of rows round up to
// the same power of two.
std::string ChoiceName(const GemmProblem& p) {
  return absl::StrCat(std::bit_ceil<unsigned>(p.rows), "x", p.outputs, "x", p.inputs, "/",
                      p.out_stride, "/", DTypeName(p.out_dtype), p.has_bias ? "/bias" : "");
}

}  // namespace

Matmul::Matmul(Queue& queue, bool deterministic, bool any_size)
    : queue_(queue), any_size_(any_size) {
  if (!deterministic) return;
  InvariantGemms::Standard standard;
  if (any_size) standard = std::bind_front(&Matmul::Launch, this, Method{Kind::kTiled});
  invariant_.emplace(queue, std::move(standard));
}

absl::Status Matmul::Init(DType dtype) {
  RETURN_IF_ERROR(tiled_[0].Find(queue_.device(), VariantOf(dtype) + "/short"));
  RETURN_IF_ERROR(tiled_[1].Find(queue_.device(), VariantOf(dtype) + "/tall"));
  RETURN_IF_ERROR(small_[0].Find(queue_.device(), VariantOf(dtype) + "/8"));
  return small_[1].Find(queue_.device(), VariantOf(dtype) + "/16");
}

absl::Status Matmul::Run(const GemmProblem& problem, const GemmOperands& operands) {
  // No algorithm is tested on more rows than this, so a larger product is run in slices.
  constexpr int kSlice = InvariantGemms::kMaxRows;
  if (invariant_ && problem.rows > kSlice) {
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
  auto it = methods_.find(problem);
  if (it == methods_.end()) {
    ASSIGN_OR_RETURN(const Method method, Choose(problem, operands));
    it = methods_.emplace(problem, method).first;
  }
  return Launch(it->second, problem, operands);
}

absl::Status Matmul::Launch(const Method& method, const GemmProblem& problem,
                            const GemmOperands& operands) {
  if (method.kind == Kind::kCublas) {
    return queue_.stream().Gemm(problem, method.algorithm, operands);
  }
  const View in{const_cast<void*>(operands.in), problem.rows, problem.inputs,
                static_cast<size_t>(problem.inputs), problem.dtype};
  const View out{operands.out, problem.rows, problem.outputs, problem.out_stride,
                 problem.out_dtype};
  if (method.kind == Kind::kSmallBatch) {
    queue_.Launch(small_[problem.rows <= 8 ? 0 : 1], problem.outputs / kSmallGemmOutputs,
                  {operands.weights, operands.bias, in, out});
  } else {
    const auto [tall, blocks, grid] = TileMatrix(problem.rows, problem.outputs);
    queue_.Launch(tiled_[tall ? 1 : 0], blocks,
                  {operands.weights, operands.bias, problem.outputs, grid, in, out});
  }
  return absl::OkStatus();
}

absl::StatusOr<Matmul::Method> Matmul::Choose(const GemmProblem& problem,
                                              const GemmOperands& operands) {
  const bool cublas = queue_.uses(GpuFeature::kCublasLt);
  if (invariant_) {
    if (!cublas || !bit_test_.ok()) return Method{Kind::kTiled};
    // cuBLASLt adds a bias last and the tiled kernel first, which a bias of zeros would not show.
    if (any_size_ && problem.has_bias) return Method{Kind::kTiled};
    ASSIGN_OR_RETURN(const auto algorithm, invariant_->AlgorithmFor(problem, operands));
    if (algorithm) return Method{Kind::kCublas, *algorithm};
    // Both methods then give the same bits, so each shape may take its own.
    if (any_size_) return Method{Kind::kTiled};
    bit_test_ = absl::FailedPreconditionError(
        absl::StrCat("no algorithm passes the bit test for ", problem.Describe()));
    return Method{Kind::kTiled};
  }
  const auto timed = cublas ? timed_.find(ChoiceName(problem)) : timed_.end();
  const bool was_timed = timed != timed_.end();
  if (cublas && WeightBytes(problem) >= kMinTimedBytes) {
    shapes_to_time_.insert(problem.WithRows(kSmallGemmRows));
  }
  if (problem.rows <= kSmallGemmRows && queue_.uses(GpuFeature::kSmallBatchGemm) &&
      (!was_timed || timed->second.small_batch_is_faster != 0)) {
    return Method{Kind::kSmallBatch};
  }
  if (was_timed && queue_.device().Supports(problem, timed->second.best_algorithm)) {
    return Method{Kind::kCublas, timed->second.best_algorithm};
  }
  if (!cublas) return Method{Kind::kTiled};
  ASSIGN_OR_RETURN(const auto suggested, queue_.device().SuggestGemms(problem, /*unsplit=*/false));
  return suggested.empty() ? Method{Kind::kTiled} : Method{Kind::kCublas, suggested[0]};
}

absl::Status Matmul::Use(const GemmChoices& choices) {
  timed_.clear();
  ForgetMethods();
  for (const auto& [name, bytes] : choices) {
    if (bytes.size() != sizeof(TimingResult))
      return Invalid("a choice of GEMM is of another build");
    std::memcpy(static_cast<void*>(&timed_[name]), bytes.data(), sizeof(TimingResult));
  }
  return absl::OkStatus();
}

absl::StatusOr<GemmChoices> Matmul::Time(void* workspace) {
  GemmChoices choices;
  for (const GemmProblem& shape : shapes_to_time_) {
    // Too little memory to time a shape is no reason to refuse a model.
    const absl::Status status = TimeShape(shape, workspace, choices);
    if (!absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
  }
  return choices;
}

absl::Status Matmul::TimeShape(GemmProblem problem, void* workspace, GemmChoices& choices) {
  Device& device = queue_.device();
  const int copies = std::clamp(static_cast<int>(kColdBytes / WeightBytes(problem)), 1, kMaxCopies);
  const size_t out_row_bytes = SizeOf(problem.out_dtype) * problem.out_stride;
  RETURN_IF_ERROR(queue_.Await());
  ASSIGN_OR_RETURN(const Buffer weights, device.Allocate(copies * WeightBytes(problem)));
  ASSIGN_OR_RETURN(const Buffer bias, device.Allocate(out_row_bytes));
  ASSIGN_OR_RETURN(const Buffer in,
                   device.Allocate(SizeOf(problem.dtype) * problem.rows * problem.inputs));
  ASSIGN_OR_RETURN(const Buffer out, device.Allocate(problem.rows * out_row_bytes));
  const GemmOperands operands{weights.get(), problem.has_bias ? bias.get() : nullptr, in.get(),
                              out.get(), workspace};

  std::string times;
  for (problem.rows = 1; problem.rows <= kSmallGemmRows; problem.rows *= 2) {
    absl::Duration small_batch_time = absl::InfiniteDuration();
    if (queue_.uses(GpuFeature::kSmallBatchGemm)) {
      ASSIGN_OR_RETURN(small_batch_time,
                       TimeMethod({Kind::kSmallBatch}, problem, operands, copies));
    }
    ASSIGN_OR_RETURN(auto suggested, device.SuggestGemms(problem, /*unsplit=*/false));
    suggested.resize(std::min(suggested.size(), kTimedSuggestions));
    absl::Duration best = absl::InfiniteDuration();
    for (const GemmAlgorithm& algorithm : suggested) {
      const absl::Duration time = TimeMethod({Kind::kCublas, algorithm}, problem, operands, copies)
                                      .value_or(absl::InfiniteDuration());
      if (time >= best) continue;
      best = time;
      const TimingResult timed{algorithm, small_batch_time <= time ? 1U : 0U};
      choices[ChoiceName(problem)].assign(reinterpret_cast<const char*>(&timed), sizeof(timed));
    }
    absl::StrAppendFormat(&times, " %.1f/%.1f", absl::ToDoubleMicroseconds(small_batch_time),
                          absl::ToDoubleMicroseconds(best));
  }
  LOG(INFO) << problem.outputs << " x " << problem.inputs
            << " weights by 1, 2, 4, 8 and 16 rows, in microseconds with our kernel/cuBLASLt:"
            << times;
  return queue_.Await();
}

// The products run as they do in a step: with a short kernel before each, and from a CUDA graph if
// one can be captured.
absl::StatusOr<absl::Duration> Matmul::TimeMethod(const Method& method, const GemmProblem& problem,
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
  const std::unique_ptr<CapturedGraph> recording =
      queue_.uses(GpuFeature::kGraphs) ? queue_.Capture(pass).value_or(nullptr) : nullptr;
  absl::Duration best = absl::InfiniteDuration();
  for (int round = 0; round < kTimingRounds; ++round) {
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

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

View InOf(const Gemm& gemm) {
  const auto& [problem, operands] = gemm;
  return {const_cast<void*>(operands.in), problem.rows, problem.inputs,
          static_cast<size_t>(problem.inputs), problem.dtype};
}

View OutOf(const Gemm& gemm) {
  const auto& [problem, operands] = gemm;
  return {operands.out, problem.rows, problem.outputs, problem.out_stride, problem.out_dtype};
}

}  // namespace

Matmul::Matmul(Queue& queue, bool any_size)
    : queue_(queue),
      any_size_(any_size),
      plain_(std::make_shared<SimpleCandidate<Gemm>>(std::bind_front(&Matmul::LaunchTiled, this))),
      small_batch_(std::make_shared<SimpleCandidate<Gemm>>(
          GpuFeature::kSmallBatchGemm, /*batch_invariant=*/false, [this](const Gemm& gemm) {
            LaunchSmallBatch({gemm.operands.weights, gemm.operands.bias, InOf(gemm), OutOf(gemm)},
                             gemm.problem.outputs / kSmallGemmOutputs);
            return absl::OkStatus();
          })) {
  if (!queue.deterministic()) return;
  InvariantGemms::Standard standard;
  if (any_size) {
    standard = [this](const GemmProblem& problem, const GemmOperands& operands) {
      return LaunchTiled({problem, operands});
    };
  }
  invariant_.emplace(queue, std::move(standard));
}

absl::Status Matmul::Init(DType dtype) {
  RETURN_IF_ERROR(tiled_[0].Find(queue_.device(), VariantOf(dtype) + "/short"));
  RETURN_IF_ERROR(tiled_[1].Find(queue_.device(), VariantOf(dtype) + "/tall"));
  RETURN_IF_ERROR(small_[0].Find(queue_.device(), VariantOf(dtype) + "/8"));
  return small_[1].Find(queue_.device(), VariantOf(dtype) + "/16");
}

void Matmul::Run(const Gemm& gemm) {
  const auto& [problem, operands] = gemm;
  // No algorithm is tested on more rows than this, so a larger product is run in slices.
  constexpr int kSlice = InvariantGemms::kMaxRows;
  if (!invariant_ || problem.rows <= kSlice) {
    RunCandidate(queue_, MethodFor(gemm), gemm);
    return;
  }
  for (int row = 0; row < problem.rows; row += kSlice) {
    GemmOperands slice = operands;
    slice.in = InOf(gemm).At(row, 0);
    slice.out = OutOf(gemm).At(row, 0);
    Run({problem.WithRows(std::min(kSlice, problem.rows - row)), slice});
  }
}

bool Matmul::TryRunGated(const Gemm& gemm, const Gating& gating, View out) {
  if (gemm.problem.rows > kSmallGemmRows || &MethodFor(gemm) != small_batch_.get()) return false;
  queue_.RecordChosen(GpuFeature::kSmallBatchGemm);
  LaunchSmallBatch(
      {gemm.operands.weights, gemm.operands.bias, InOf(gemm), out, /*gates=*/true, gating},
      CeilDiv(out.cols, kSmallGemmOutputs / 2));
  return true;
}

absl::Status Matmul::LaunchTiled(const Gemm& gemm) {
  const auto& [problem, operands] = gemm;
  const auto [tall, blocks, grid] = TileMatrix(problem.rows, problem.outputs);
  queue_.Launch(tiled_[tall ? 1 : 0], blocks,
                {operands.weights, operands.bias, problem.outputs, grid, InOf(gemm), OutOf(gemm)});
  return absl::OkStatus();
}

void Matmul::LaunchSmallBatch(const SmallGemmParams& params, int blocks) {
  queue_.Launch(small_[params.in.rows <= 8 ? 0 : 1], blocks, params);
}

Matmul::Method Matmul::Cublas(const GemmAlgorithm& algorithm, bool passed_bit_test) {
  return std::make_shared<SimpleCandidate<Gemm>>(
      GpuFeature::kCublasLt, passed_bit_test, [this, algorithm](const Gemm& gemm) {
        return queue_.stream().Gemm(gemm.problem, algorithm, gemm.operands);
      });
}

Candidate<Gemm>& Matmul::MethodFor(const Gemm& gemm) {
  auto it = methods_.find(gemm.problem);
  if (it == methods_.end()) {
    const absl::StatusOr<Method> method = Choose(gemm);
    queue_.RecordError(method.status());
    if (!method.ok()) return *plain_;
    it = methods_.emplace(gemm.problem, *method).first;
  }
  return *it->second;
}

absl::StatusOr<Matmul::Method> Matmul::Choose(const Gemm& gemm) {
  const auto& [problem, operands] = gemm;
  const bool cublas = queue_.uses(GpuFeature::kCublasLt);
  if (invariant_) {
    if (!cublas || !bit_test_.ok()) return plain_;
    // cuBLASLt adds a bias last and the tiled kernel first, which a bias of zeros would not show.
    if (any_size_ && problem.has_bias) return plain_;
    ASSIGN_OR_RETURN(const auto algorithm, invariant_->AlgorithmFor(problem, operands));
    if (algorithm) return Cublas(*algorithm, /*passed_bit_test=*/true);
    // Both methods then give the same bits, so each shape may take its own.
    if (any_size_) return plain_;
    bit_test_ = absl::FailedPreconditionError(
        absl::StrCat("no algorithm passes the bit test for ", problem.Describe()));
    return plain_;
  }
  const auto timed = cublas ? timed_.find(ChoiceName(problem)) : timed_.end();
  const bool was_timed = timed != timed_.end();
  if (cublas && WeightBytes(problem) >= kMinTimedBytes) {
    shapes_to_time_.insert(problem.WithRows(kSmallGemmRows));
  }
  if (problem.rows <= kSmallGemmRows && MayRun(queue_, small_batch_.get(), gemm) &&
      (!was_timed || timed->second.small_batch_is_faster != 0)) {
    return small_batch_;
  }
  if (was_timed && queue_.device().Supports(problem, timed->second.best_algorithm)) {
    return Cublas(timed->second.best_algorithm);
  }
  if (!cublas) return plain_;
  ASSIGN_OR_RETURN(const auto suggested, queue_.device().SuggestGemms(problem, /*unsplit=*/false));
  return suggested.empty() ? plain_ : Cublas(suggested[0]);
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
      ASSIGN_OR_RETURN(small_batch_time, TimeMethod(*small_batch_, problem, operands, copies));
    }
    ASSIGN_OR_RETURN(auto suggested, device.SuggestGemms(problem, /*unsplit=*/false));
    suggested.resize(std::min(suggested.size(), kTimedSuggestions));
    absl::Duration best = absl::InfiniteDuration();
    for (const GemmAlgorithm& algorithm : suggested) {
      const absl::Duration time = TimeMethod(*Cublas(algorithm), problem, operands, copies)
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
absl::StatusOr<absl::Duration> Matmul::TimeMethod(Candidate<Gemm>& method,
                                                  const GemmProblem& problem, GemmOperands operands,
                                                  int copies) {
  auto* word = static_cast<uint32_t*>(operands.out);
  const auto* weights = static_cast<const std::byte*>(operands.weights);
  RETURN_IF_ERROR(method.Run({problem, operands}));
  const auto pass = [&] {
    for (int i = 0; i < copies; ++i) {
      queue_.CopyRows({.from = word, .to = word + 1, .moves = {1}, .words = 1});
      operands.weights = weights + i * WeightBytes(problem);
      RETURN_IF_ERROR(method.Run({problem, operands}));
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

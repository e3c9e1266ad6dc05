// Runs the bit test on cuBLASLt's algorithms.
#include "kernels/cuda/gemm/invariant_gemms.h"

#include <algorithm>
#include <bit>

namespace shardwell::cuda {
namespace {

// The pinned algorithm is one of cuBLASLt's suggestions for this many rows, whatever the server's
// limits are.
constexpr int kPinnedRows = 512;

// The bit test for one shape, with up to largest.rows rows. It owns synthetic operands in which all
// input rows are equal, so every output row must equal one expected row.
class BitTest {
 public:
  BitTest(Queue& queue, const GemmProblem& largest, const GemmOperands& operands)
      : queue_(queue), largest_(largest), operands_(operands) {}

  // Allocates and fills the operands.
  absl::Status Prepare() {
    Device& device = queue_.device();
    Kernel<FillProbeParams> fill;
    RETURN_IF_ERROR(fill.Find(device, VariantOf(largest_.dtype)));
    RETURN_IF_ERROR(compare_.Find(device));
    const size_t inputs = largest_.inputs;
    const int rows = std::max(largest_.rows, kPinnedRows);
    ASSIGN_OR_RETURN(weights_, device.Allocate(largest_.outputs * inputs * SizeOf(largest_.dtype)));
    ASSIGN_OR_RETURN(in_, device.Allocate(rows * inputs * SizeOf(largest_.dtype)));
    ASSIGN_OR_RETURN(out_, device.Allocate(rows * row_bytes_));
    ASSIGN_OR_RETURN(expected_, device.Allocate(row_bytes_));
    ASSIGN_OR_RETURN(differs_, device.Allocate(sizeof(int)));
    queue_.Launch(
        fill, largest_.outputs,
        {{weights_.get(), largest_.outputs, largest_.inputs, inputs}, /*is_weights=*/true});
    queue_.Launch(fill, rows, {{in_.get(), rows, largest_.inputs, inputs}, /*is_weights=*/false});
    operands_.weights = weights_.get();
    operands_.in = in_.get();
    operands_.out = out_.get();
    return absl::OkStatus();
  }

  // These take the result of an algorithm, or of another method, as the expected row.
  absl::Status Expect(const GemmAlgorithm& pinned) {
    RETURN_IF_ERROR(queue_.stream().Gemm(largest_.WithRows(kPinnedRows), pinned, operands_));
    return KeepFirstRow();
  }
  absl::Status Expect(const InvariantGemms::Standard& standard) {
    RETURN_IF_ERROR(standard(largest_.WithRows(1), operands_));
    return KeepFirstRow();
  }

  // Returns whether `candidate` gives the expected bits with both rows / 2 + 1 and `rows` rows.
  absl::StatusOr<bool> Passes(const GemmAlgorithm& candidate, int rows) {
    int differs = 0;
    queue_.Upload(&differs, differs_.get(), sizeof(differs));
    // Asking for the stream launches the pending upload. If it were still pending when the test
    // ends, it would write to freed memory.
    queue_.stream();
    if (!RunAndCompare(largest_.WithRows(rows), candidate) ||
        !RunAndCompare(largest_.WithRows(rows / 2 + 1), candidate)) {
      return false;
    }
    RETURN_IF_ERROR(queue_.Download(differs_.get(), &differs, sizeof(differs)));
    return differs == 0;
  }

  // Returns the first of cuBLASLt's suggestions, or else the pinned algorithm, that passes with
  // `rows` rows. Returns nullopt if none does.
  absl::StatusOr<std::optional<GemmAlgorithm>> FindAlgorithm(int rows,
                                                             const GemmAlgorithm& pinned) {
    const GemmProblem problem = largest_.WithRows(rows);
    ASSIGN_OR_RETURN(auto candidates, queue_.device().SuggestGemms(problem, /*unsplit=*/true));
    candidates.push_back(pinned);
    for (const GemmAlgorithm& candidate : candidates) {
      ASSIGN_OR_RETURN(const bool passes, Passes(candidate, rows));
      if (passes && RunsWholeRange(rows, candidate, pinned)) return candidate;
    }
    return std::nullopt;
  }

 private:
  absl::Status KeepFirstRow() {
    return queue_.stream().Copy({expected_.get(), row_bytes_, out_.get(), row_bytes_, row_bytes_});
  }

  // Returns whether `candidate` or `pinned` supports each number of rows from rows / 2 + 1 to
  // `rows`, so that no batch is left without an algorithm.
  bool RunsWholeRange(int rows, const GemmAlgorithm& candidate, const GemmAlgorithm& pinned) {
    Device& device = queue_.device();
    for (int count = rows / 2 + 1; count <= rows; ++count) {
      const GemmProblem problem = largest_.WithRows(count);
      if (!device.Supports(problem, candidate) && !device.Supports(problem, pinned)) return false;
    }
    return true;
  }

  // Queues the product, and a comparison that sets `differs_` if a row is not the expected one.
  // Returns false if the algorithm cannot run the problem.
  bool RunAndCompare(const GemmProblem& problem, const GemmAlgorithm& algorithm) {
    if (!queue_.device().Supports(problem, algorithm) ||
        !queue_.stream().Gemm(problem, algorithm, operands_).ok()) {
      return false;
    }
    queue_.Launch(
        compare_, problem.rows,
        {static_cast<const uint32_t*>(out_.get()), static_cast<const uint32_t*>(expected_.get()),
         static_cast<int>(row_bytes_ / sizeof(uint32_t)), static_cast<int*>(differs_.get())});
    return true;
  }

  Queue& queue_;
  const GemmProblem largest_;
  const size_t row_bytes_ = largest_.out_stride * SizeOf(largest_.out_dtype);
  GemmOperands operands_;
  Kernel<CompareRowsParams> compare_;
  Buffer weights_;
  Buffer in_;
  Buffer out_;
  Buffer expected_;
  Buffer differs_;
};

}  // namespace

absl::StatusOr<std::optional<GemmAlgorithm>> InvariantGemms::ChoosePinned(
    const GemmProblem& shape, const GemmOperands& operands) {
  ASSIGN_OR_RETURN(const auto suggested, queue_.device().SuggestGemms(shape, /*unsplit=*/true));
  if (suggested.empty()) return std::nullopt;
  if (!standard_) return suggested[0];
  RETURN_IF_ERROR(queue_.Await());
  BitTest test(queue_, shape, operands);
  RETURN_IF_ERROR(test.Prepare());
  RETURN_IF_ERROR(test.Expect(standard_));
  for (const GemmAlgorithm& candidate : suggested) {
    ASSIGN_OR_RETURN(const bool passes, test.Passes(candidate, shape.rows));
    if (passes) return candidate;
  }
  RETURN_IF_ERROR(queue_.Await());
  return std::nullopt;
}

absl::StatusOr<std::optional<GemmAlgorithm>> InvariantGemms::AlgorithmFor(
    const GemmProblem& problem, const GemmOperands& operands) {
  Device& device = queue_.device();
  const GemmProblem shape = problem.WithRows(kPinnedRows);
  if (!algorithms_.contains(shape)) {
    ASSIGN_OR_RETURN(const auto chosen, ChoosePinned(shape, operands));
    algorithms_[shape] = chosen ? std::vector{*chosen} : std::vector<GemmAlgorithm>();
  }
  std::vector<GemmAlgorithm>& algorithms = algorithms_[shape];
  if (algorithms.empty()) return std::nullopt;
  const GemmAlgorithm pinned = algorithms[0];
  const unsigned rows = std::bit_ceil<unsigned>(problem.rows);
  const size_t index = std::bit_width(rows);
  if (index >= algorithms.size()) {
    RETURN_IF_ERROR(queue_.Await());
    BitTest test(queue_, problem.WithRows(static_cast<int>(rows)), operands);
    RETURN_IF_ERROR(test.Prepare());
    RETURN_IF_ERROR(test.Expect(pinned));
    while (index >= algorithms.size()) {
      ASSIGN_OR_RETURN(const auto best, test.FindAlgorithm(1 << (algorithms.size() - 1), pinned));
      if (!best) {
        algorithms.clear();
        return std::nullopt;
      }
      algorithms.push_back(*best);
    }
  }
  return device.Supports(problem, algorithms[index]) ? algorithms[index] : pinned;
}

}  // namespace shardwell::cuda

#include "worker/diagnostics/collective_check.h"

#include <algorithm>
#include <bit>

#include "base/mix.h"
#include "base/status.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

// This is large enough for an all-reduce in rank order to use an all-to-all.
constexpr int kLargeSumValues = 600'000;
constexpr int kLogitRows = 2;

}  // namespace

absl::StatusOr<CollectiveCheck> CollectiveCheck::Create(Backend& gpu, const Sharding& sharding,
                                                        int hidden_size, int vocab_size) {
  CollectiveCheck check(gpu, sharding);
  const int rows = CeilDiv(kLargeSumValues, RoundUp(hidden_size, gpu.traits().row_alignment));
  ASSIGN_OR_RETURN(check.activations_,
                   AllocateView(gpu, rows, hidden_size, gpu.traits().activation_dtype));
  ASSIGN_OR_RETURN(check.embedding_, AllocateView(gpu, 1, hidden_size, DType::kF32));
  ASSIGN_OR_RETURN(check.own_logits_,
                   AllocateView(gpu, kLogitRows, CeilDiv(vocab_size, sharding.size), DType::kF32));
  ASSIGN_OR_RETURN(check.logits_, AllocateView(gpu, kLogitRows, vocab_size, DType::kF32));
  return check;
}

absl::Status CollectiveCheck::CheckGather(Collective& collective) const {
  const int vocab = logits_.view.cols;
  const Range share = sharding_.Share(vocab);
  const HostMatrix expected = RandomMatrix(kLogitRows, vocab, /*seed=*/7);
  HostMatrix own(kLogitRows, share.size());
  for (int row = 0; row < kLogitRows; ++row) {
    std::copy_n(expected.Row(row) + share.begin, share.size(), own.Row(row));
  }
  const View own_view = own_logits_.view.Columns({0, share.size()});
  UploadMatrix(*gpu_, own, own_view);
  UploadMatrix(*gpu_, HostMatrix(kLogitRows, vocab), logits_.view);
  RETURN_IF_ERROR(collective.AllGather(own_view, logits_.view, sharding_.SharesByRank(vocab)));
  ASSIGN_OR_RETURN(const HostMatrix actual, DownloadMatrix(*gpu_, logits_.view));
  return Annotate(RequireSameBits(actual, expected), "gathering the logits");
}

absl::Status CollectiveCheck::CheckSums(Collective& collective, bool from_graphs) const {
  for (const View values : {activations_.view.Rows({0, 1}), embedding_.view, activations_.view}) {
    RETURN_IF_ERROR(CheckSum(collective, values, from_graphs));
  }
  return absl::OkStatus();
}

// Each value has 64 random bits that all ranks know. Rank r contributes bit r, so the sum must be
// the number of set bits among the group's.
absl::Status CollectiveCheck::CheckSum(Collective& collective, View values, bool from_graph) const {
  const auto low_bits_mask = [](int count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; };
  const uint64_t own_bit = low_bits_mask(sharding_.rank + 1) ^ low_bits_mask(sharding_.rank);
  HostMatrix own(values.rows, values.cols);
  HostMatrix expected(values.rows, values.cols);
  for (size_t i = 0; i < own.values.size(); ++i) {
    const uint64_t bits = Mix(values.rows, i) & low_bits_mask(sharding_.size);
    own.values[i] = (bits & own_bit) != 0 ? 1 : 0;
    expected.values[i] = static_cast<float>(std::popcount(bits));
  }
  UploadMatrix(*gpu_, own, values);
  const auto sum = [&] { return collective.AllReduce(values); };
  std::unique_ptr<Graph> graph;
  if (from_graph) {
    ASSIGN_OR_RETURN(graph, gpu_->accelerator().Capture(sum));
    graph->Replay();
  } else {
    RETURN_IF_ERROR(sum());
  }
  ASSIGN_OR_RETURN(const HostMatrix actual, DownloadMatrix(*gpu_, values));
  return Annotate(RequireSameBits(actual, expected), "a sum over the ranks");
}

}  // namespace shardwell

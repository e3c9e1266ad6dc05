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
constexpr int kGatheredRows = 2;

Routing OneExpertOnEachRank(int size) { return {.experts = size, .per_token = 1}; }

}  // namespace

absl::StatusOr<CollectiveCheck> CollectiveCheck::Create(Backend& gpu, const Sharding& sharding,
                                                        int hidden_size, int vocab_size) {
  CollectiveCheck check(gpu, sharding);
  const int rows = CeilDiv(kLargeSumValues, RoundUp(hidden_size, gpu.traits().row_alignment));
  ASSIGN_OR_RETURN(check.activations_,
                   AllocateView(gpu, rows, hidden_size, gpu.traits().activation_dtype));
  ASSIGN_OR_RETURN(check.embedding_, AllocateView(gpu, 1, hidden_size, DType::kF32));
  ASSIGN_OR_RETURN(check.gathers_.emplace_back(), check.AllocateGather(vocab_size, DType::kF32));
  if (!gpu.traits().size_invariant) return check;
  ASSIGN_OR_RETURN(check.gathers_.emplace_back(),
                   check.AllocateGather(hidden_size, gpu.traits().activation_dtype));
  if (!sharding.whole_experts) return check;
  const int size = sharding.size;
  ASSIGN_OR_RETURN(check.routes_, AllocateRoutes(gpu, OneExpertOnEachRank(size), size));
  ASSIGN_OR_RETURN(check.router_logits_, AllocateView(gpu, size, size, DType::kF32));
  ASSIGN_OR_RETURN(check.expert_rows_,
                   AllocateView(gpu, size, hidden_size, gpu.traits().activation_dtype));
  return check;
}

absl::StatusOr<CollectiveCheck::Gather> CollectiveCheck::AllocateGather(int columns,
                                                                        DType dtype) const {
  Gather gather;
  ASSIGN_OR_RETURN(gather.own,
                   AllocateView(*gpu_, kGatheredRows, sharding_.SharesOf(columns).widest(), dtype));
  ASSIGN_OR_RETURN(gather.all, AllocateView(*gpu_, kGatheredRows, columns, dtype));
  return gather;
}

absl::Status CollectiveCheck::CheckGathers(Collective& collective) const {
  for (const Gather& gather : gathers_) {
    const View all = gather.all.view;
    const Range share = sharding_.Share(all.cols);
    // Every data type holds these integers exactly.
    HostMatrix expected(kGatheredRows, all.cols);
    for (size_t i = 0; i < expected.values.size(); ++i) {
      expected.values[i] = static_cast<float>(1 + Mix(all.cols, i) % 255);
    }
    HostMatrix own(kGatheredRows, share.size());
    for (int row = 0; row < kGatheredRows; ++row) {
      std::copy_n(expected.Row(row) + share.begin, share.size(), own.Row(row));
    }
    const View own_view = gather.own.view.Columns({0, share.size()});
    UploadMatrix(*gpu_, own, own_view);
    UploadMatrix(*gpu_, HostMatrix(kGatheredRows, all.cols), all);
    RETURN_IF_ERROR(collective.AllGather(own_view, all, sharding_.SharesOf(all.cols)));
    ASSIGN_OR_RETURN(const HostMatrix actual, DownloadMatrix(*gpu_, all));
    RETURN_IF_ERROR(Annotate(RequireSameBits(actual, expected), all.dtype == DType::kF32
                                                                    ? "gathering the logits"
                                                                    : "gathering the activations"));
  }
  return absl::OkStatus();
}

// There is one token for each expert and one expert on each rank, so row r is rank r's.
absl::Status CollectiveCheck::CheckExpertGather(Collective& collective) const {
  if (routes_.memory == nullptr) return absl::OkStatus();
  const int size = sharding_.size;
  HostMatrix logits(size, size);
  HostMatrix expected(size, expert_rows_.view.cols);
  for (int row = 0; row < size; ++row) {
    logits.Row(row)[size - 1 - row] = 1;
    std::fill_n(expected.Row(row), expected.cols, static_cast<float>(1 + row % 255));
  }
  Routes routes = routes_.routes;
  routes.held = sharding_.Share(size);
  UploadMatrix(*gpu_, logits, router_logits_.view);
  gpu_->Route(OneExpertOnEachRank(size), nullptr, router_logits_.view, routes);
  UploadMatrix(*gpu_, HostMatrix(size, expected.cols, expected.Row(sharding_.rank)[0]),
               expert_rows_.view);
  RETURN_IF_ERROR(collective.AllGatherExperts(expert_rows_.view, routes, sharding_.SharesOf(size)));
  ASSIGN_OR_RETURN(const HostMatrix actual, DownloadMatrix(*gpu_, expert_rows_.view));
  return Annotate(RequireSameBits(actual, expected), "gathering the experts' results");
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

#include "worker/diagnostics/collective_check.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "base/mix.h"
#include "base/status.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

// This is large enough for an all-reduce in rank order to use an all-to-all.
constexpr int kLargeSumValues = 600'000;
constexpr int kGatheredRows = 2;
// An expert's tokens are spread over several warps of the kernel that sorts them.
constexpr int kTokensPerExpert = 50;
constexpr int kExpertColumns = 128;

Routing OneExpertOnEachRank(int size) {
  return {.experts = size, .per_token = 1, .normalize = true};
}

// Returns the same random integers on every rank. Every data type holds them exactly.
HostMatrix SmallIntegers(int rows, int cols) {
  HostMatrix matrix(rows, cols);
  for (size_t i = 0; i < matrix.values.size(); ++i) {
    matrix.values[i] = static_cast<float>(1 + Mix(cols, i) % 255);
  }
  return matrix;
}

}  // namespace

absl::StatusOr<CollectiveCheck> CollectiveCheck::Create(Backend& gpu, const Sharding& sharding,
                                                        int hidden_size, int vocab_size,
                                                        bool has_experts) {
  CollectiveCheck check(gpu, sharding);
  const int rows = CeilDiv(kLargeSumValues, RoundUp(hidden_size, gpu.traits().row_alignment));
  ASSIGN_OR_RETURN(check.activations_,
                   AllocateSummedView(gpu, rows, hidden_size, gpu.traits().activation_dtype));
  ASSIGN_OR_RETURN(check.embedding_, AllocateView(gpu, 1, hidden_size, DType::kF32));
  ASSIGN_OR_RETURN(check.gathers_.emplace_back(), check.AllocateGather(vocab_size, DType::kF32));
  if (!gpu.traits().splits_by_outputs) return check;
  ASSIGN_OR_RETURN(check.gathers_.emplace_back(),
                   check.AllocateGather(hidden_size, gpu.traits().activation_dtype));
  if (!has_experts) return check;
  const int size = sharding.size;
  const int tokens = kTokensPerExpert * size;
  ASSIGN_OR_RETURN(check.routes_, AllocateRoutes(gpu, OneExpertOnEachRank(size), tokens));
  ASSIGN_OR_RETURN(check.router_logits_, AllocateView(gpu, tokens, size, DType::kF32));
  for (OwnedView* view : {&check.token_rows_, &check.expert_rows_}) {
    ASSIGN_OR_RETURN(*view,
                     AllocateView(gpu, tokens, kExpertColumns, gpu.traits().activation_dtype));
  }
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
    const HostMatrix expected = SmallIntegers(kGatheredRows, all.cols);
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

// Token t goes to the expert of rank t % size, whose result is the token's own row. That row comes
// back only if every rank has put the token in the same place.
absl::Status CollectiveCheck::CheckExpertGather(Collective& collective) const {
  if (routes_.memory == nullptr) return absl::OkStatus();
  const int size = sharding_.size;
  Routes routes = routes_.routes;
  HostMatrix logits(routes.tokens, size);
  const HostMatrix expected = SmallIntegers(routes.tokens, kExpertColumns);
  HostMatrix own(routes.tokens, kExpertColumns, -1);
  for (int t = 0; t < routes.tokens; ++t) {
    logits.Row(t)[t % size] = 1;
    if (t % size == sharding_.rank) std::copy_n(expected.Row(t), kExpertColumns, own.Row(t));
  }
  UploadMatrix(*gpu_, logits, router_logits_.view);
  UploadMatrix(*gpu_, own, token_rows_.view);
  routes.held = sharding_.Share(size);
  gpu_->Route(OneExpertOnEachRank(size), nullptr, router_logits_.view, routes);
  gpu_->CopyRows(token_rows_.view, {.count = routes.rows(), .from = routes.row_tokens},
                 expert_rows_.view);
  RETURN_IF_ERROR(collective.AllGatherExperts(expert_rows_.view, routes, sharding_.SharesOf(size)));
  gpu_->SumExperts(expert_rows_.view, routes_.routes, /*accumulate=*/false, token_rows_.view);
  ASSIGN_OR_RETURN(const HostMatrix actual, DownloadMatrix(*gpu_, token_rows_.view));
  return Annotate(RequireSameBits(actual, expected), "gathering the experts' results");
}

// As in a model's logits, a few tokens are far ahead. They are spread over all ranks' shares.
absl::Status CollectiveCheck::CheckSampling(Collective& collective) const {
  const Gather& logits = gathers_[0];
  const int vocab = logits.all.view.cols;
  const Range share = sharding_.Share(vocab);
  const View own = logits.own.view.Columns({0, share.size()});
  const TokenId biased[] = {0, vocab - 1};
  const float biases[] = {3, 2};
  for (const bool filters : {false, true}) {
    HostMatrix all = RandomMatrix(kGatheredRows, vocab, filters ? 1 : 2);
    HostMatrix own_logits(kGatheredRows, share.size());
    for (int row = 0; row < kGatheredRows; ++row) {
      for (int token = row; token < vocab; token += vocab / 16 + 1) all.Row(row)[token] += 12;
      std::copy_n(all.Row(row) + share.begin, share.size(), own_logits.Row(row));
    }
    SampleRow rows[kGatheredRows] = {{.vocab = vocab, .bias_tokens = biased, .bias_values = biases},
                                     {.vocab = vocab, .temperature = 2, .noise_key = 1}};
    if (filters) {
      rows[0] = {.vocab = vocab, .temperature = 1, .top_k = 5, .top_p = 0.7F, .noise_key = 2};
      rows[1] = {.vocab = vocab, .temperature = 0.7F, .top_p = 0.9F, .min_p = 0.1F, .noise_key = 3};
    }
    UploadMatrix(*gpu_, all, logits.all.view);
    UploadMatrix(*gpu_, own_logits, own);
    Sample expected[kGatheredRows];
    Sample actual[kGatheredRows];
    // Both paths write to one buffer. The fast one goes first, or it could pass by writing nothing.
    ASSIGN_OR_RETURN(const std::vector<int32_t> undecided,
                     gpu_->accelerator().SampleShares({own, share.begin, sharding_.size},
                                                      collective, rows, actual));
    RETURN_IF_ERROR(gpu_->SampleRows(logits.all.view, rows, expected));
    for (int row = 0; row < kGatheredRows; ++row) {
      if (actual[row].token == expected[row].token || std::ranges::count(undecided, row) > 0)
        continue;
      return absl::DataLossError(absl::StrCat("sampling from the ranks' shares gives token ",
                                              actual[row].token.value_or(-1), ", not ",
                                              expected[row].token.value_or(-1)));
    }
  }
  return absl::OkStatus();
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

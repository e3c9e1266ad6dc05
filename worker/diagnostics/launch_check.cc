#include "worker/diagnostics/launch_check.h"

#include <algorithm>

#include "base/mix.h"
#include "base/status.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

// This is more rows than the small-batch GEMM takes, and more tokens than a page holds.
constexpr int kPrefillTokens = 18;

// Stands in for the other ranks, so that one rank can run the model alone. They add nothing to a
// sum, and their shares in a gather are copies of this rank's. So each layer's result reaches the
// next layer, and nothing is left from an earlier pass.
class LoneRank final : public Collective {
 public:
  // `zeros` has one for each expert, in the GPU's memory.
  LoneRank(Backend& gpu, const float* zeros) : gpu_(gpu), zeros_(zeros) {}

  absl::Status AllReduce(View /*values*/) override { return absl::OkStatus(); }

  // A GPU copies rows in aligned pairs of 16-bit values, so the copies have even widths.
  absl::Status AllGather(View own, View all, const Shares& /*columns*/) override {
    const int width = std::max(own.cols / 2 * 2, 2);
    const int end = all.cols / 2 * 2;
    for (int at = 0; at < end; at += width) {
      gpu_.CopyRows(own, {.count = all.rows}, all.Columns({at, std::min(at + width, end)}));
    }
    return absl::OkStatus();
  }

  // The other ranks' experts give zeros. Their rows still hold an earlier product's results.
  absl::Status AllGatherExperts(View rows, const Routes& routes,
                                const Shares& /*experts*/) override {
    for (const Range held : {Range{0, routes.held.begin}, Range{routes.held.end, routes.experts}}) {
      Routes others = routes;
      others.held = held;
      gpu_.AdjustExperts({.scales = zeros_}, others, rows);
    }
    return absl::OkStatus();
  }

  void Abort() override {}

 private:
  Backend& gpu_;
  const float* const zeros_;
};

}  // namespace

LaunchCheck::LaunchCheck(Backend& gpu, Decoder& decoder, const BatchLimits& limits)
    : gpu_(gpu),
      decoder_(decoder),
      prefill_tokens_(std::min({kPrefillTokens, limits.tokens, limits.length - 1})) {}

absl::Status LaunchCheck::RunPlain() {
  constexpr int kPages = 2;
  ASSIGN_OR_RETURN(cache_, KvCache::Create(gpu_, decoder_.cache_shares(), kPages));
  pages_.assign(cache_.paged_pool_count(), {1, 0});
  RETURN_IF_ERROR(binding_.Allocate(gpu_, {1, prefill_tokens_, kPages * kPageTokens},
                                    cache_.paged_pool_count()));
  ASSIGN_OR_RETURN(plain_, RunPasses(/*from_graphs=*/false));
  return absl::OkStatus();
}

absl::Status LaunchCheck::CompareWithPlain(bool from_graphs) {
  ASSIGN_OR_RETURN(const std::vector<HostMatrix> actual, RunPasses(from_graphs));
  for (size_t i = 0; i < actual.size(); ++i) {
    RETURN_IF_ERROR(Annotate(RequireSameBits(actual[i], plain_[i]), "a pass's final states"));
  }
  return absl::OkStatus();
}

void LaunchCheck::Bind(Range run, uint64_t seed) {
  const Range held = decoder_.sharding().Share(decoder_.config().vocab_size);
  std::vector<TokenId> tokens(run.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = held.begin + static_cast<int>(Mix(seed, i) % held.size());
  }
  binding_.Bind({{{pages_, run.begin, tokens}}});
  decoder_.Plan(binding_.runs());
}

// Each pass has different tokens from the one before, so a kernel that starts too early reads wrong
// values. Each graph serves two passes, which exposes a graph that captured its inputs by value.
absl::StatusOr<std::vector<HostMatrix>> LaunchCheck::RunPasses(bool from_graphs) {
  const int end = prefill_tokens_;
  const std::vector<Range> prefills = {{0, end}, {0, end}};
  const std::vector<Range> decodes = {{end, end + 1}, {end / 2, end / 2 + 1}};
  ASSIGN_OR_RETURN(const Buffer zeros, gpu_.Allocate(sizeof(float) * kMaxExperts));
  LoneRank alone(gpu_, static_cast<const float*>(zeros.get()));
  const auto pass = [&] {
    return decoder_.Forward({gpu_, alone, cache_, binding_.view(), binding_.page_tables()});
  };
  std::vector<HostMatrix> states;
  for (const std::vector<Range>* runs : {&prefills, &decodes}) {
    std::unique_ptr<Graph> graph;
    for (const Range run : *runs) {
      Bind(run, /*seed=*/states.size());
      if (from_graphs && graph == nullptr) {
        ASSIGN_OR_RETURN(graph, gpu_.accelerator().Capture(pass));
      }
      if (from_graphs) {
        graph->Replay();
      } else {
        RETURN_IF_ERROR(pass());
      }
      ASSIGN_OR_RETURN(HostMatrix result,
                       DownloadMatrix(gpu_, decoder_.hidden_states().OfPass(run.size())));
      states.push_back(std::move(result));
    }
  }
  return states;
}

}  // namespace shardwell

// Tests that sampling from the ranks' shares of the vocabulary gives the tokens of the whole rows.
// One GPU plays every rank in turn.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "kernels/accelerator.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/cuda/sampling/sample_params.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

// Keeps what each rank gathers. So the last rank to call gets all ranks' columns.
class OneRankAtATime final : public Collective {
 public:
  OneRankAtATime(Backend& gpu, int rows, int ranks)
      : gpu_(gpu),
        gathered_(Unwrap(AllocateView(gpu, rows, ranks * sizeof(cuda::Proposal) / sizeof(float),
                                      DType::kF32))) {}

  absl::Status AllGather(View own, View all, const Shares& columns) override {
    gpu_.CopyRows(own, {own.rows}, gathered_.view.Columns(columns.Of(rank)));
    // Until then, a rank sees its own columns in every rank's place.
    for (int r = rank + 1; r < columns.ranks; ++r) {
      gpu_.CopyRows(own, {own.rows}, gathered_.view.Columns(columns.Of(r)));
    }
    gpu_.CopyRows(gathered_.view, {own.rows}, all);
    if (junk) {
      const std::vector<float> values(all.rows * all.stride, *junk);
      gpu_.Upload(values.data(), all.data, std::span(values).size_bytes());
    }
    return absl::OkStatus();
  }

  absl::Status AllReduce(View /*values*/) override { return absl::UnimplementedError(""); }
  absl::Status AllGatherExperts(View /*rows*/, const Routes& /*routes*/,
                                const Shares& /*experts*/) override {
    return absl::UnimplementedError("");
  }
  void Abort() override {}

  int rank = 0;
  std::optional<float> junk;  // It replaces all that is gathered, as an abort may.

 private:
  Backend& gpu_;
  const OwnedView gathered_;
};

class ProposalTest : public testing::Test {
 protected:
  // Expects each decided row to get the token of the whole row, and the logits to stay unchanged.
  // Returns the rows that were left undecided.
  std::vector<int32_t> SampleBothWays(const Dense& logits, int ranks,
                                      const std::vector<SampleRow>& rows) {
    std::vector<Sample> expected(rows.size());
    EXPECT_OK(gpu_->SampleRows(logits.On(*gpu_).view, rows, expected));
    OneRankAtATime collective(*gpu_, logits.rows, ranks);
    std::vector<Sample> actual(rows.size());
    std::vector<int32_t> undecided;
    for (; collective.rank < ranks; ++collective.rank) {
      const Range tokens = Shares{logits.cols, ranks}.Of(collective.rank);
      Dense share(logits.rows, tokens.size());
      for (int row = 0; row < logits.rows; ++row) {
        std::copy_n(logits.Row(row) + tokens.begin, tokens.size(), share.Row(row));
      }
      const OwnedView own = share.On(*gpu_);
      undecided = Unwrap(gpu_->accelerator().SampleShares({own.view, tokens.begin, ranks},
                                                          collective, rows, actual));
      EXPECT_TRUE(Dense::From(*gpu_, own.view).values == share.values);
    }
    for (int row = 0; row < logits.rows; ++row) {
      if (std::ranges::count(undecided, row) > 0) continue;
      EXPECT_EQ(actual[row].token, expected[row].token) << "row " << row;
    }
    return undecided;
  }

  const std::unique_ptr<Backend> gpu_ =
      Unwrap(OpenCudaBackend(*Unwrap(cuda::LoadDefaultRuntime()), {}));
};

// At the highest temperature most of the mass is in the tails, and in bfloat16 many logits tie.
TEST_F(ProposalTest, DecidesOnlyTheTokensOfTheWholeRows) {
  constexpr int kRows = 96;
  constexpr int kVocab = 1001;
  const TokenId biased[] = {3, 700};
  const float biases[] = {4, -100};
  const TokenCount seen[] = {{3, 2}, {500, 0}, {999, 1}};
  const std::string mask(MaskBytes(kVocab), 0x5B);
  std::vector<SampleRow> rows(kRows);
  for (int i = 0; i < kRows; ++i) {
    rows[i] = {.vocab = kVocab,
               .bias_tokens = biased,
               .bias_values = biases,
               .seen = seen,
               .repetition_penalty = 1.2F,
               .frequency_penalty = 0.5F,
               .allowed = i % 5 == 0 ? std::span(mask) : std::span<const char>(),
               .temperature = std::array{0.0F, 0.7F, 2.0F, 40.0F}[i % 4],
               .top_k = std::array{0, 0, 3, 64}[i / 4 % 4],
               .top_p = std::array{1.0F, 0.9F, 0.3F}[i / 16 % 3],
               .min_p = std::array{0.0F, 0.05F}[i / 48],
               .noise_key = NoiseKey(1, 0, i)};
  }
  const std::vector<int32_t> undecided =
      SampleBothWays(Dense::Random(kRows, kVocab + 9, 1, 3, DType::kBF16), 3, rows);
  EXPECT_FALSE(undecided.empty());
  // Only a nucleus or a min-p that reaches into a tail can leave a row open.
  for (const int32_t row : undecided) {
    EXPECT_TRUE(rows[row].top_k == 0 && rows[row].temperature > 1) << row;
    EXPECT_TRUE(rows[row].top_p < 1 || rows[row].min_p > 0) << row;
  }
}

TEST_F(ProposalTest, TiesPaddingAndBadRows) {
  constexpr int kVocab = 200;
  // The last rank has only padding, which has the highest logits. The other tokens all tie.
  Dense logits(8, 300);
  for (int row = 0; row < logits.rows; ++row) std::fill_n(logits.Row(row) + kVocab, 100, 9.0F);
  logits.Row(2)[250] = INFINITY;
  const std::string nothing(MaskBytes(kVocab), 0);
  std::string one_token = nothing;
  one_token[20] = 1;
  const std::vector<SampleRow> rows = {{.vocab = kVocab},
                                       {.vocab = kVocab, .temperature = 1},
                                       {.vocab = kVocab, .temperature = 1},
                                       {.vocab = kVocab, .allowed = nothing, .temperature = 1},
                                       {.vocab = kVocab, .allowed = one_token, .temperature = 1},
                                       {.vocab = kVocab, .temperature = 1, .top_k = 2},
                                       {.vocab = kVocab, .logprobs = 0},
                                       {.vocab = kVocab, .temperature = 1, .top_k = 150}};
  EXPECT_THAT(SampleBothWays(logits, 3, rows), testing::ElementsAre(5, 6, 7));
}

// Each kind of junk is an ordinary logit, and an absurd number of listed tokens.
TEST_F(ProposalTest, SurvivesAnAbortedGather) {
  const Dense logits = Dense::Random(1, 200, 1, 3, DType::kF32);
  const std::vector<SampleRow> rows = {{.vocab = 200, .temperature = 1, .top_p = 0.9F}};
  OneRankAtATime collective(*gpu_, logits.rows, 2);
  for (const float junk : {1.0F, -1.0F}) {
    collective.junk = junk;
    std::vector<Sample> samples(1);
    EXPECT_OK(gpu_->accelerator()
                  .SampleShares({logits.On(*gpu_).view, 0, 2}, collective, rows, samples)
                  .status());
  }
  EXPECT_THAT(SampleBothWays(logits, 2, {{.vocab = 200}}), testing::IsEmpty());
}

}  // namespace

}  // namespace shardwell

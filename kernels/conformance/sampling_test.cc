// Conformance tests of sampling. The distributions themselves are checked against transformers in
// tests/models/test_sampling.py.
#include <cmath>
#include <set>

#include "kernels/conformance/conformance.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

std::vector<Sample> SampleAll(Backend& backend, const Dense& logits,
                              const std::vector<SampleRow>& rows) {
  std::vector<Sample> samples(rows.size());
  EXPECT_OK(backend.SampleRows(logits.On(backend).view, rows, samples));
  return samples;
}

TEST_P(Conformance, SamplesEqualTheReferencesUnderEveryFilter) {
  constexpr int kRows = 240;
  const TokenId biased[] = {3, 700};
  const float biases[] = {6, -100};
  const TokenCount seen[] = {{3, 2}, {5, 0}, {9, 1}};
  std::vector<SampleRow> rows;
  rows.reserve(kRows);
  for (int i = 0; i < kRows; ++i) {
    rows.push_back({.vocab = 1001,
                    .bias_tokens = biased,
                    .bias_values = biases,
                    .seen = seen,
                    .repetition_penalty = 1.2F,
                    .frequency_penalty = 0.5F,
                    .temperature = std::array{0.0F, 0.5F, 1.0F, 2.0F, 1e-30F}[i % 5],
                    .top_k = std::array{0, 0, 7, 5000}[i / 5 % 4],
                    .top_p = std::array{1.0F, 0.8F, 1e-9F}[i / 20 % 3],
                    .min_p = std::array{0.0F, 0.1F}[i / 60 % 2],
                    .noise_key = NoiseKey(1, 0, i),
                    .logprobs = i < 120 ? 3 : 0});
  }
  const Dense logits = Dense::Random(kRows, 1010, 1, 2);
  const auto expected = SampleAll(*reference_, logits, rows);
  const auto actual = SampleAll(*backend_, logits, rows);
  for (int i = 0; i < kRows; ++i) {
    ASSERT_TRUE(actual[i].token.has_value());
    EXPECT_EQ(actual[i].token, expected[i].token) << "row " << i;
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 1e-5);
    ASSERT_EQ(actual[i].top.size(), expected[i].top.size());
    for (size_t t = 0; t < expected[i].top.size(); ++t) {
      EXPECT_EQ(actual[i].top[t].token, expected[i].top[t].token);
      EXPECT_NEAR(actual[i].top[t].value, expected[i].top[t].value, 1e-5);
    }
  }
}

// With these filters a row keeps from one token to all but the banned one. The logits are rounded
// to bfloat16, so that many tie.
TEST_P(Conformance, ProcessedLogprobsAreThoseOfTheTokensThatMayBeDrawn) {
  constexpr int kRows = 36;
  constexpr int kVocab = 203;
  const TokenId biased[] = {3};
  const float biases[] = {4};
  const TokenId banned[] = {7};
  std::string mask(MaskBytes(kVocab), 0x55);
  std::vector<SampleRow> rows(kRows);
  for (int i = 0; i < kRows; ++i) {
    rows[i] = {.vocab = kVocab,
               .bias_tokens = biased,
               .bias_values = biases,
               .banned = banned,
               .allowed = i % 5 == 4 ? std::span<const char>(mask) : std::span<const char>(),
               .temperature = std::array{0.6F, 3.0F, 0.0F}[i % 3],
               .top_k = std::array{0, 9}[i / 3 % 2],
               .top_p = std::array{1.0F, 0.8F, 1e-9F}[i / 6 % 3],
               .min_p = std::array{0.0F, 0.1F}[i / 18],
               .noise_key = NoiseKey(5, 0, i),
               .logprobs = i < 2 ? kVocab : 12,
               .processed_logprobs = true};
  }
  const Dense logits = Dense::Random(kRows, kVocab + 5, 1, 2, DType::kBF16);
  const auto expected = SampleAll(*reference_, logits, rows);
  const auto actual = SampleAll(*backend_, logits, rows);
  EXPECT_EQ(actual[0].top.size(), kVocab - 1);
  for (int i = 0; i < kRows; ++i) {
    EXPECT_EQ(actual[i].token, expected[i].token) << "row " << i;
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 1e-5) << "row " << i;
    ASSERT_EQ(actual[i].top.size(), expected[i].top.size()) << "row " << i;
    double total = 0;
    for (size_t t = 0; t < expected[i].top.size(); ++t) {
      EXPECT_EQ(actual[i].top[t].token, expected[i].top[t].token);
      EXPECT_NEAR(actual[i].top[t].value, expected[i].top[t].value, 2e-5);
      total += std::exp(actual[i].top[t].value);
    }
    if (actual[i].top.size() < *rows[i].logprobs) {
      EXPECT_NEAR(total, 1, 1e-5) << "row " << i;
    }
  }
}

// So at a temperature of 1, a sampled token's processed logprob equals its rescored one.
TEST_P(Conformance, LogprobsThatNothingProcessesHaveTheRawBits) {
  const Dense logits = Dense::Random(1, 1001, 1, 2);
  SampleRow row{.vocab = logits.cols, .temperature = 1, .logprobs = 0, .processed_logprobs = true};
  const Sample processed = SampleAll(*backend_, logits, {row})[0];
  row = {.vocab = logits.cols, .given = processed.token, .logprobs = 0};
  EXPECT_EQ(processed.logprob, SampleAll(*backend_, logits, {row})[0].logprob);
}

// The temperature is so high that all tokens that pass a filter are about equally likely, so a cut
// in the wrong place changes the samples. The logits are rounded to bfloat16, so that many tie.
TEST_P(Conformance, FiltersCutALargeVocabularyWhereTheReferenceDoes) {
  constexpr int kRows = 60;
  std::vector<SampleRow> rows(kRows);
  for (int i = 0; i < kRows; ++i) {
    rows[i] = {.vocab = 20003,
               .temperature = 50,
               .top_k = std::array{1, 2, 3, 40, 1500, 0}[i % 6],
               .top_p = std::array{1.0F, 0.55F, 3e-4F}[i / 6 % 3],
               .noise_key = NoiseKey(2, 0, i),
               .logprobs = i == 0 ? std::optional(20) : std::nullopt};
  }
  const Dense logits = Dense::Random(kRows, 20010, 1, 2, DType::kBF16);
  const auto expected = SampleAll(*reference_, logits, rows);
  const auto actual = SampleAll(*backend_, logits, rows);
  for (int i = 0; i < kRows; ++i) EXPECT_EQ(actual[i].token, expected[i].token) << "row " << i;
  EXPECT_TRUE(std::ranges::equal(actual[0].top, expected[0].top, {}, &TokenValue::token,
                                 &TokenValue::token));
}

TEST_P(Conformance, MasksRuleOutTokensAndLeaveLogprobsAlone) {
  constexpr int kRows = 48;
  constexpr int kVocab = 5003;
  // Mask m allows one token in every kPeriods[m], so mask 3 allows only the last token. Mask 4
  // allows none.
  constexpr int kPeriods[] = {2, 7, 997, kVocab};
  std::vector<std::string> masks(5, std::string(MaskBytes(kVocab), 0));
  for (int m = 0; m < 4; ++m) {
    for (TokenId t = kPeriods[m] - 1; t < kVocab; t += kPeriods[m]) masks[m][t / 8] |= 1 << t % 8;
  }
  std::vector<SampleRow> rows(kRows);
  for (int i = 0; i < kRows; ++i) {
    rows[i] = {.vocab = kVocab,
               .allowed = masks[i % 4],
               .temperature = std::array{0.0F, 1.0F, 30.0F}[i / 4 % 3],
               .top_k = std::array{0, 9}[i / 12 % 2],
               .top_p = std::array{1.0F, 0.7F}[i / 24],
               .noise_key = NoiseKey(4, 0, i),
               .logprobs = 1};
  }
  const Dense logits = Dense::Random(kRows, kVocab + 5, 1, 2);
  const auto expected = SampleAll(*reference_, logits, rows);
  const auto actual = SampleAll(*backend_, logits, rows);
  for (SampleRow& row : rows) row.allowed = {};
  rows.back().allowed = masks[4];
  const auto unmasked = SampleAll(*backend_, logits, rows);
  EXPECT_FALSE(unmasked.back().token.has_value());
  for (int i = 0; i + 1 < kRows; ++i) {
    ASSERT_TRUE(actual[i].token.has_value());
    EXPECT_EQ((*actual[i].token + 1) % kPeriods[i % 4], 0) << "row " << i;
    EXPECT_EQ(actual[i].token, expected[i].token) << "row " << i;
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 1e-5);
    EXPECT_EQ(actual[i].top[0].token, unmasked[i].top[0].token);
  }
}

TEST_P(Conformance, TiesPaddingAndBadRows) {
  const TokenId everything[] = {0, 1, 2, 3};
  Dense logits(6, 5);
  // The fifth token is padding, and the likeliest.
  for (int r = 0; r < 6; ++r) std::ranges::copy(std::array{1, 7, 7, 0, 90}, logits.Row(r));
  logits.Row(3)[2] = NAN;
  const std::vector<SampleRow> rows = {
      {.vocab = 4},
      {.vocab = 4, .temperature = 1e-30F},
      {.vocab = 4, .temperature = 2, .top_p = 1e-9F, .logprobs = 20},
      {.vocab = 4, .temperature = 1},
      {.vocab = 4, .banned = everything},
      {.vocab = 4, .given = 3, .logprobs = 0}};
  for (Backend* backend : {backend_.get(), reference_.get()}) {
    const auto samples = SampleAll(*backend, logits, rows);
    std::vector<TokenId> tokens(samples.size());
    std::ranges::transform(samples, tokens.begin(), [](auto& s) { return s.token.value_or(-1); });
    EXPECT_THAT(tokens, ElementsAre(1, 1, 1, -1, -1, 3));
    EXPECT_EQ(samples[2].top.size(), 4);
    EXPECT_FLOAT_EQ(samples[5].logprob, -90);

    Dense copies(24, 5);
    std::vector<SampleRow> tied(copies.rows);
    for (int i = 0; i < copies.rows; ++i) {
      std::copy_n(logits.Row(0), 5, copies.Row(i));
      tied[i] = {.vocab = 4, .temperature = 9, .top_k = 1, .noise_key = NoiseKey(3, 0, i)};
    }
    std::set<TokenId> drawn;
    for (const Sample& sample : SampleAll(*backend, copies, tied))
      drawn.insert(sample.token.value_or(-1));
    EXPECT_THAT(drawn, ElementsAre(1, 2));
  }
}

TEST(NoiseTest, IsSplitMix64) {
  // The generator's published first outputs for seed 1234567.
  EXPECT_EQ(Mix(1234567, 0), 6457827717110365317U);
  EXPECT_EQ(Mix(1234567, 1), 3203168211198807973U);
}

}  // namespace
}  // namespace shardwell

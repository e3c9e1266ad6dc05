// Conformance tests of LoRA.
#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/conformance/conformance.h"
#include "kernels/lora_trial.h"

namespace shardwell {
namespace {

constexpr int kTokens = 45;
// The adapter in slot s has number s + 1, and this rank. The last slot stays empty.
constexpr int kRanks[] = {16, 3, 40};
constexpr int kSlots = 4;

// The first two are like fused projections, of which only the first has aligned outputs. Their
// inputs take two of CUDA's splits, and their first part two of its strips. The last is like heads.
std::vector<std::vector<LoraPart>> Matrices() {
  return {{{{0, 1101}, {0, 584}}, {{0, 1101}, {584, 608}}, {{0, 1101}, {608, 672}}},
          {{{0, 77}, {0, 2099}}, {{0, 77}, {2099, 2100}}},
          {{{0, 24}, {0, 40}}, {{24, 48}, {40, 80}}, {{48, 72}, {80, 120}}}};
}

LoraTrial LoadedTrial(Backend& backend, const std::vector<LoraPart>& parts,
                      bool gives_floats = false) {
  LoraTrial trial = Unwrap(LoraTrial::Create(backend, {parts, kSlots, 40, kTokens, gives_floats}));
  for (int slot = 0; slot < std::size(kRanks); ++slot) {
    EXPECT_OK(trial.Load(slot, slot + 1, kRanks[slot], kFloatDTypes[slot]));
  }
  return trial;
}

// Slot 0 gets more than a tile of tokens. The other tokens take turns, the base model among them.
struct MixedBatch {
  MixedBatch() {
    std::iota(tokens.begin(), tokens.end(), 0);
    for (const int token : tokens) slots.push_back(token < 15 ? 0 : token % 5 - 1);
  }

  std::vector<int> tokens = std::vector<int>(kTokens);
  std::vector<int32_t> slots;
};

std::vector<float> RowOf(const HostMatrix& matrix, int row, Range columns) {
  return {matrix.Row(row) + columns.begin, matrix.Row(row) + columns.end};
}

TEST_P(Conformance, AdaptersAddTheReferencesProducts) {
  const MixedBatch batch;
  for (const std::vector<LoraPart>& parts : Matrices()) {
    const Dense expected(Unwrap(LoadedTrial(*reference_, parts).Run(batch.tokens, batch.slots)));
    for (const bool gives_floats : {false, true}) {
      LoraTrial trial = LoadedTrial(*backend_, parts, gives_floats);
      const Dense actual(Unwrap(trial.Run(batch.tokens, batch.slots)));
      const float rounding = RelativeRoundingError(activation_dtype());
      EXPECT_TRUE(Near(actual, expected, 2e-5F + 4 * rounding, rounding));

      const Dense base(Unwrap(trial.Run(batch.tokens, std::vector(kTokens, kNoAdapter))));
      for (const int token : batch.tokens) {
        const int slot = batch.slots[token];
        for (int part = 0; part < parts.size(); ++part) {
          const Range outputs = parts[part].outputs;
          if (slot == kNoAdapter || slot == kSlots - 1 || part == slot + 1) {
            EXPECT_EQ(RowOf(actual, token, outputs), RowOf(base, token, outputs));
          } else if (outputs.size() > 1) {
            EXPECT_NE(RowOf(actual, token, outputs), RowOf(base, token, outputs));
          }
        }
      }
    }
  }
}

TEST_P(Conformance, AnAdaptersBitsIgnoreItsBatchItsSlotAndTheOtherOutputs) {
  const MixedBatch batch;
  const std::vector<LoraPart> parts = Matrices()[0];
  const HostMatrix mixed = Unwrap(LoadedTrial(*backend_, parts).Run(batch.tokens, batch.slots));
  // These outputs are what a rank might hold of the first part. They are not aligned.
  const LoraPart share{parts[0].inputs, {131, 570}};
  LoraTrial alone = Unwrap(LoraTrial::Create(*second_backend_, {{share}, 1, 64, 1}));
  for (const int token : {18, 0, 14, 17, 41}) {
    const int slot = batch.slots[token];
    EXPECT_OK(alone.Load(0, slot + 1, kRanks[slot]));
    const HostMatrix row = Unwrap(alone.Run(std::vector{token}, std::vector{0}));
    EXPECT_EQ(RowOf(row, 0, share.outputs), RowOf(mixed, token, share.outputs)) << token;
  }
}

TEST_P(Conformance, OneGraphServesAnyMixOfAdapters) {
  if (!backend_->traits().has_graphs) GTEST_SKIP() << "the backend has no graphs";
  LoraTrial trial = LoadedTrial(*backend_, Matrices()[2]);
  const MixedBatch batch;
  // With one token over a tile for each slot, a batch has the most tiles that its size allows.
  std::vector<int32_t> most_tiles(kTokens, 0);
  std::fill_n(most_tiles.begin(), kLoraTileRows + 1, 1);
  most_tiles[kTokens - 1] = 2;
  most_tiles[kTokens - 2] = 3;
  ASSERT_EQ(MakeLoraTiles(most_tiles).size(), MostLoraTiles(kTokens, kSlots));
  std::vector<int32_t> one_tile(kTokens, kNoAdapter);
  one_tile[7] = 2;
  std::ranges::rotate(most_tiles, most_tiles.end() - 2);
  for (const std::vector<int32_t>& slots : {batch.slots, most_tiles, one_tile}) {
    const HostMatrix replayed = Unwrap(trial.Run(batch.tokens, slots, /*from_graph=*/true));
    EXPECT_EQ(replayed.values, Unwrap(trial.Run(batch.tokens, slots)).values);
    EXPECT_OK(trial.Load(2, /*adapter=*/slots[0] + 9, /*rank=*/5));
  }
}

}  // namespace
}  // namespace shardwell

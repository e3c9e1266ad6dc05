// Tests of how a sequence's tokens and logprobs are held.
#include "coordinator/scheduler/sequence.h"

#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/testing/testing.h"
#include "cache_store/format/block_key.h"
#include "coordinator/scheduler/scheduler_harness.h"
#include "coordinator/scheduler/sequence_blocks.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::FieldsAre;

TEST(SequenceTokensTest, PagesBlocksAndKeysAreThoseOfAPlainListWhereverThePromptEnds) {
  std::vector<TokenId> plain(size_t{3} * kBlockTokens);
  std::iota(plain.begin(), plain.end(), 0);
  const std::span<const TokenId> all = plain;
  const PrefixScope scope{.salt = "tenant"};
  for (const size_t prompt : {1, 16, 127, 128, 129, 300, 384}) {
    SequenceTokens tokens(all.first(prompt), scope);
    for (const TokenId token : all.subspan(prompt)) tokens.Append(token);
    ASSERT_EQ(tokens.size(), all.size());
    EXPECT_THAT(tokens.output(), ElementsAreArray(all.subspan(prompt)));
    for (size_t page = 0; page < all.size() / kPageTokens; ++page) {
      EXPECT_THAT(tokens.Page(page),
                  ElementsAreArray(all.subspan(page * kPageTokens, kPageTokens)));
    }
    SequenceBlocks blocks(tokens);
    std::string key;
    for (size_t block = 0; block < blocks.size(); ++block) {
      key = BlockKey(key, scope, all.subspan(block * kBlockTokens, kBlockTokens));
      EXPECT_EQ(blocks.Key(block), key);
    }
  }
}

TEST(SequenceSpecTest, AChoiceStillSharesItsPromptAndListsAfterItHasRunAndBeenWithdrawn) {
  Harness h({.pages = 64});
  SequenceSpec spec = MakeSpec(1, 300, 20);
  SetStopToken(spec, kFakeVocab);
  h.Add(spec);
  while (h.received.empty()) h.RunTurn();
  const SequenceSpec withdrawn = h.scheduler.Withdraw(spec.id);
  EXPECT_THAT(withdrawn.tokens.output(), ElementsAreArray(h.received[spec.id]));
  EXPECT_TRUE(spec.tokens.output().empty());
  EXPECT_EQ(withdrawn.tokens.prompt().data(), spec.tokens.prompt().data());
  EXPECT_EQ(withdrawn.tokens.PromptBlockKeys().data(), spec.tokens.PromptBlockKeys().data());
  EXPECT_EQ(withdrawn.sampling_lists, spec.sampling_lists);
}

TEST(LogprobListTest, PositionsMayHaveDifferentNumbersOfLikeliestTokens) {
  LogprobList list;
  rank::Logprobs logprobs;
  for (int position = 0; position < 3; ++position) {
    logprobs.set_chosen(static_cast<float>(-position));
    list.Append(logprobs);
    logprobs.add_top_tokens(7 + position);
    logprobs.add_top_values(-0.5F);
  }
  ASSERT_EQ(list.size(), 3);
  EXPECT_EQ(list.chosen(2), -2);
  EXPECT_TRUE(list.top(0).empty());
  EXPECT_THAT(list.top(2), ElementsAre(FieldsAre(7, -0.5F), FieldsAre(8, -0.5F)));
}

}  // namespace
}  // namespace shardwell

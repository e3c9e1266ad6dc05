// Tests the verification of drafts, and drafting by prompt lookup.
#include <algorithm>
#include <vector>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "worker/speculation/ngram_index.h"
#include "worker/speculation/verification.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Tokens = std::vector<TokenId>;

TEST(SpeculativeVerificationTest, AcceptsWhileDraftsEqualSamplesAndPadsWithMinusOne) {
  const Tokens row = {8, 9};
  const Tokens drafts = {1, 2, 3};
  const Tokens all_right = {1, 2, 3, 4};
  const Tokens second_wrong = {1, 7, 3, 4};
  const Tokens undrafted = {5};
  const DraftedBlock blocks[] = {
      {row, drafts, second_wrong}, {row, drafts, all_right}, {row, {}, undrafted}};
  const SpeculativeVerification result = VerifyDrafts(blocks);
  EXPECT_THAT(result.accepted_tokens, ElementsAre(Tokens{1, 7}, Tokens{1, 2, 3, 4}, Tokens{5}));
  EXPECT_THAT(result.updated_cache,
              ElementsAre(Tokens{8, 9, 1, 7, -1, -1}, Tokens{8, 9, 1, 2, 3, 4},
                          Tokens{8, 9, 5, -1, -1, -1}));
}

TEST(NgramIndexTest, ContinuesTheLongestAndThenTheLatestMatch) {
  const auto draft = [](const Tokens& text, int limit) {
    return NgramIndex(2, 3).Continuation(text, limit);
  };
  EXPECT_THAT(draft(Tokens{1, 2, 3, 10, 11, 2, 3, 20, 1, 2, 3}, 2), ElementsAre(10, 11));
  EXPECT_THAT(draft(Tokens{2, 3, 10, 2, 3, 20, 2, 3}, 1), ElementsAre(20));
  EXPECT_THAT(draft(Tokens{1, 2, 1, 2}, 5), ElementsAre(1, 2, 1, 2, 1));
  EXPECT_THAT(draft(Tokens{3, 1, 2, 3}, 2), IsEmpty());
}

// The token after the latest place of the longest match, by a search of the whole text.
Tokens DraftBySearch(const Tokens& text, int min_match, int max_match) {
  for (int length = std::min<int>(max_match, std::ssize(text)); length >= min_match; --length) {
    const auto found =
        std::ranges::find_end(std::span(text).first(text.size() - 1), std::span(text).last(length));
    if (!found.empty()) return {*found.end()};
  }
  return {};
}

TEST(NgramIndexTest, ItsIndexFindsWhatASearchFindsAsTheTextGrows) {
  for (int seed = 0; seed < 60; ++seed) {
    const int min_match = 1 + seed % 3;
    const int max_match = min_match + seed % 7;
    NgramIndex index(min_match, max_match);
    for (Tokens text; text.size() < 300;) {
      text.push_back(static_cast<TokenId>(Mix(seed, text.size()) % (2 + seed % 5)));
      if (Mix(seed + 1, text.size()) % 3 == 0) continue;  // Several tokens come at once.
      ASSERT_EQ(index.Continuation(text, 1), DraftBySearch(text, min_match, max_match))
          << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace shardwell

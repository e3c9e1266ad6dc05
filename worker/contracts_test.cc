#include <algorithm>
#include <vector>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "kernels/cpu/cpu_backend.h"
#include "worker/model/sharding.h"
#include "worker/speculation/ngram_drafter.h"
#include "worker/speculation/speculation.h"
#include "worker/step/kv_binding.h"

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

TEST(NgramDrafterTest, ContinuesTheLongestAndThenTheLatestMatch) {
  const auto draft = [](const Tokens& text, int limit) { return NgramDrafter(2, 3)(text, limit); };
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

TEST(NgramDrafterTest, ItsIndexFindsWhatASearchFindsAsTheTextGrows) {
  for (int seed = 0; seed < 60; ++seed) {
    const int min_match = 1 + seed % 3;
    const int max_match = min_match + seed % 7;
    NgramDrafter drafter(min_match, max_match);
    for (Tokens text; text.size() < 300;) {
      text.push_back(static_cast<TokenId>(Mix(seed, text.size()) % (2 + seed % 5)));
      if (Mix(seed + 1, text.size()) % 3 == 0) continue;  // Several tokens come at once.
      ASSERT_EQ(drafter(text, 1), DraftBySearch(text, min_match, max_match)) << "seed " << seed;
    }
  }
}

class GpuKvCacheSetTest : public testing::Test {
 protected:
  void BindAll() {
    for (GpuKvBinding* binding : {&set_.causal, &set_.decode_mtp, &set_.mtp}) {
      ASSERT_OK(binding->Allocate(*backend_, {.sequences = 8, .tokens = 16, .length = 100}));
      EXPECT_FALSE(binding->bound());
      Bind(*binding, 20);
    }
  }
  void Bind(GpuKvBinding& binding, int past) {
    const BoundSequence sequence{pages_, past, tokens_};
    binding.Bind({{sequence, sequence, sequence}});
  }
  std::vector<bool> Bound() const {
    return {set_.causal.bound(), set_.decode_mtp.bound(), set_.mtp.bound()};
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  GpuKvCacheSet set_;
  std::vector<uint32_t> pages_ = {7, 3};
  const Tokens tokens_ = {11, 12};
};

TEST_F(GpuKvCacheSetTest, IsUnboundByDefaultAndAfterReset) {
  EXPECT_THAT(Bound(), ElementsAre(false, false, false));
  BindAll();
  EXPECT_THAT(Bound(), ElementsAre(true, true, true));
  set_.Reset();
  EXPECT_THAT(Bound(), ElementsAre(false, false, false));
  EXPECT_DEATH(set_.causal.view(), "unbound");
}

TEST_F(GpuKvCacheSetTest, ResetDecodeAfterMtpDropsTheDecodeBindingsAndFreesNothing) {
  BindAll();
  const BatchView before = set_.decode_mtp.view();
  set_.ResetDecodeAfterMtp();
  EXPECT_THAT(Bound(), ElementsAre(false, false, true));
  Bind(set_.decode_mtp, 23);
  EXPECT_EQ(set_.decode_mtp.view().positions, before.positions);
  EXPECT_EQ(set_.decode_mtp.view().page_tables, before.page_tables);
  EXPECT_EQ(before.positions[0], 23);
}

TEST_F(GpuKvCacheSetTest, ABindingIsUpdatedByDeltas) {
  BindAll();
  GpuKvBinding& binding = set_.causal;
  EXPECT_EQ(binding.uploaded_pages(), 6);
  EXPECT_EQ(binding.bucket(), 8);
  EXPECT_THAT(std::span(binding.view().token_sequences, 8),
              ElementsAre(0, 0, 1, 1, 2, 2, kNoSequence, kNoSequence));
  Bind(binding, 22);
  EXPECT_EQ(binding.uploaded_pages(), 6);
  pages_.push_back(5);
  Bind(binding, 31);
  EXPECT_EQ(binding.uploaded_pages(), 9);
  const BatchView& view = binding.view();
  EXPECT_THAT(std::span(view.PagesOf(2), 3), ElementsAre(7, 3, 5));
  EXPECT_THAT(std::span(view.positions, view.tokens), ElementsAre(31, 32, 31, 32, 31, 32));
  EXPECT_THAT(std::span(view.sequence_starts, 4), ElementsAre(0, 2, 4, 6));
}

TEST_F(GpuKvCacheSetTest, ADecodeBindingAdvancesByItselfUntilItIsReset) {
  BindAll();
  const auto decode_at = [this](int past) {
    set_.causal.Bind(
        {{{.pages = pages_, .past_length = past, .tokens = std::span(tokens_).first(1), .id = 7}}});
    return set_.causal.view().positions[0];
  };
  EXPECT_EQ(decode_at(20), 20);
  EXPECT_EQ(decode_at(24), 21);
  set_.ResetDecodeAfterMtp();
  EXPECT_EQ(decode_at(24), 24);
}

TEST(ShardingTest, NineQueryAndThreeKvHeadsSplitRaggedly) {
  const ModelConfig config{.num_heads = 9};
  const Sharding second_of_two(config, 1, 2);
  EXPECT_EQ(second_of_two.query_heads, (Range{5, 9}));
  const KvShare share = second_of_two.KvShareOf(3);
  EXPECT_EQ(share.heads, (Range{1, 3}));
  EXPECT_THAT(share.groups, ElementsAre(Range{0, 1}, Range{1, 4}));
  EXPECT_EQ(share.written_heads, 4);

  const KvShare fifth_of_nine = Sharding(config, 4, 9).KvShareOf(3);
  EXPECT_EQ(fifth_of_nine.writer, 3);
  EXPECT_EQ(fifth_of_nine.written_heads, 3);
}

}  // namespace
}  // namespace shardwell

// Tests of prefix hits, sharing, saves, restores and the audit. Most drive the CacheManager through
// a Scheduler.
#include "coordinator/scheduler/cache_manager.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/testing/testing.h"
#include "cache_store/format/block_key.h"
#include "coordinator/scheduler/scheduler_harness.h"

namespace shardwell {
namespace {

TEST(CacheManagerTest, OnlyConfirmedPagesOfACancelledPromptAreHit) {
  Harness h({.pages = 64});
  h.Add(MakeSpec(1, 300, 5));
  h.RunTurn();
  ASSERT_EQ(h.plans.size(), 1);  // The second chunk is in flight.
  h.Cancel(1);
  h.Add(MakeSpec(2, 300, 5));
  h.RunToEnd();
  EXPECT_EQ(h.cached[2], 64);
}

TEST(CacheManagerTest, EqualPromptsInOneStepEndUpSharingPages) {
  Harness h({.pages = 64, .max_batched_tokens = 512, .use_store = true});
  h.Add(MakeSpec(1, 120, 20));
  h.Add(MakeSpec(2, 120, 20));
  h.RunToEnd();
  EXPECT_EQ(h.cached[2], 0);
  EXPECT_EQ(h.pages().cached, 139 / 16);
  EXPECT_EQ(h.ranks.saves(), 1);
}

TEST(CacheManagerTest, StepsGoOnWhileAnExportIsHeldUpAndItsPagesAreNotReused) {
  Harness h({.pages = 20, .use_store = true});
  h.holds_exports = true;
  h.Add(MakeSpec(1, 130, 20));
  // Between them, these use every page that is not pinned several times.
  for (int id = 2; id < 8; ++id) h.Add(MakeSpec(id, 100, 20, id));
  for (int turn = 0; turn < 500; ++turn) h.RunTurn();
  EXPECT_EQ(h.received, h.expected);
  EXPECT_EQ(h.pages().held, kPagesPerBlock);
  EXPECT_FALSE(h.scheduler.idle());

  // This one needs the pinned pages too, and so pushes the block out of the pool.
  h.Add(MakeSpec(8, 310, 5, 8));
  h.holds_exports = false;
  h.RunToEnd();
  h.Add(MakeSpec(9, 130, 20));
  h.RunToEnd();
  EXPECT_EQ(h.scheduler.counters().store_hit_tokens, kBlockTokens);
}

TEST(CacheManagerTest, ASequenceHoldsOnlyTheWindowPagesThatItStillReads) {
  Harness h({.pages = 200, .window = 100});
  h.Add(MakeSpec(1, 2000, 300));
  int most_held = 0;
  for (; !h.scheduler.idle(); h.RunTurn())
    most_held = std::max(most_held, h.pages(kFakeWindowPool).held);
  // It may hold the window, the rest of the window's first block, and two chunks in flight.
  EXPECT_LE(most_held, CeilDiv(100 + kBlockTokens + 2 * 64, kPageTokens));
  h.Add(MakeSpec(2, 2000, 1));
  h.RunToEnd();
  EXPECT_EQ(h.cached[2], 1999);
}

TEST(CacheManagerTest, AHitLeavesOneTokenToCompute) {
  for (const auto& [length, cached] : {std::pair(1, 0), {16, 15}, {17, 16}, {32, 31}}) {
    Harness h({.pages = 8});
    for (uint64_t id : {1, 2}) {
      h.Add(MakeSpec(id, length, 3));
      h.RunToEnd();
    }
    EXPECT_EQ(h.cached[2], cached);
  }
}

TEST(CacheManagerTest, AForkSharesWholePagesAndCopiesThePartialTail) {
  Harness h({.pages = 64});
  for (int choice = 0; choice < 3; ++choice) {
    SequenceSpec spec = MakeSpec(choice, 40, 6);
    spec.sampling.set_choice(choice);
    if (choice > 0) spec.fork_of = SequenceId{0};
    h.Add(spec);
  }
  h.RunToEnd();
  EXPECT_EQ(h.copies, 2);
  EXPECT_EQ(h.computed_tokens, 39 + 3 * 6);
}

TEST(CacheManagerTest, APromptThatEndsOnABlockEdgeRestoresThatBlockToo) {
  Harness h({.pages = 20, .use_store = true});
  for (uint64_t text_seed : {1, 2, 3, 1}) {
    h.Add(MakeSpec(h.expected.size(), text_seed == 1 ? 256 : 310, 1, text_seed));
    h.RunToEnd();
  }
  EXPECT_EQ(h.cached[3], 255);
  EXPECT_EQ(h.scheduler.counters().store_hit_tokens, 255);
}

TEST(CacheManagerTest, RequestsForOnePrefixShareOneComputationAndThenOneRestore) {
  Harness h({.pages = 60, .max_batched_tokens = 2048, .use_store = true});
  h.restore_delay = 3;
  const auto run = [&h](int count, int length, uint64_t text_seed) {
    h.computed_tokens = h.requested_blocks = 0;
    for (int i = 0; i < count; ++i) h.Add(MakeSpec(h.expected.size(), length, 1, text_seed));
    h.RunToEnd();
  };
  run(4, 4 * kBlockTokens + 3, 1);
  EXPECT_EQ(h.computed_tokens, 4 * kBlockTokens + 4 * 3);
  run(1, 60 * kPageTokens, 2);
  run(4, 4 * kBlockTokens + 3, 1);
  EXPECT_EQ(h.requested_blocks, 4);
  EXPECT_EQ(h.computed_tokens, 4 * 3);
}

TEST(CacheManagerTest, ARestoreThatNeverEndsKeepsItsPagesAndStopsNoOne) {
  Harness h({.pages = 16, .use_store = true});
  h.restore_delay = 1 << 30;
  h.Add(MakeSpec(1, 130, 1));
  h.RunTurn();
  h.Cancel(1);
  h.Add(MakeSpec(2, 50, 20));
  for (int i = 0; i < 50; ++i) h.RunTurn();
  EXPECT_EQ(h.received, h.expected);
  EXPECT_EQ(h.pages().held, kPagesPerBlock);
}

// Returns scopes that would be confused if salt and adapter were swapped, or joined carelessly.
std::vector<PrefixScope> SimilarScopes() {
  return {{"", ""},   {"a", ""},   {"", "a"},   {"a", "b"},  {"b", "a"}, {"ab", ""},
          {"", "ab"}, {"a:", "b"}, {"a", ":b"}, {"1:a", ""}, {"", "1:a"}};
}

TEST(PrefixScopeTest, TheBaseModelsKeysAreThoseOfVersion1OfTheStore) {
  EXPECT_EQ(BlockKey("", PrefixScope{.salt = "tenant"}, std::vector<TokenId>{1, 2}),
            "3dd8cb9de79f495e7586faf71428cd7202a25602c0b938d19022279206871e96");
}

TEST(PrefixScopeTest, EveryScopeHasItsOwnKeys) {
  std::set<std::string> keys;
  for (const PrefixScope& scope : SimilarScopes()) {
    keys.insert(BlockKey("", scope, std::vector<TokenId>{1, 2}));
  }
  EXPECT_EQ(keys.size(), SimilarScopes().size());
}

TEST(PrefixScopeTest, APrefixIsAHitOnlyInItsOwnScopeInThePoolAndInTheStore) {
  // The large pool keeps every prefix. The small one loses each to the store before it is reused.
  for (const int pages : {200, 9}) {
    Harness h({.pages = pages, .use_store = true});
    uint64_t id = 0;
    for (const int expected_hit : {0, kBlockTokens}) {
      for (const PrefixScope& scope : SimilarScopes()) {
        SequenceSpec spec = MakeSpec(++id, kBlockTokens + 2, 1);
        spec.tokens = SequenceTokens(spec.tokens.prompt(), scope);
        h.Add(spec);
        h.RunToEnd();
        EXPECT_EQ(h.cached[id], expected_hit) << scope.salt << ", " << scope.adapter;
      }
    }
    const SchedulerCounters& counters = h.scheduler.counters();
    EXPECT_EQ(pages == 200 ? counters.radix_hit_tokens : counters.store_hit_tokens,
              SimilarScopes().size() * kBlockTokens);
  }
}

class AuditTest : public testing::Test {
 protected:
  AuditTest() {
    CHECK(cache_.Start(sequence_, cache_.Match(sequence_), /*leader=*/nullptr, /*spare_pages=*/0));
    cache_.Publish(sequence_, spec_.prompt_length());
  }

  CacheManager cache_{ToSchedulerOptions({.pages = 20, .window = 40}).pools, /*use_store=*/false,
                      /*epoch=*/1};
  const SequenceSpec spec_ = MakeSpec(1, 50, 1);
  SequenceCache sequence_{spec_, /*pools=*/2};
};

TEST_F(AuditTest, FindsASequenceThatWasNeverReleased) {
  EXPECT_OK(cache_.Audit({{&sequence_}}));
  EXPECT_THAT(cache_.Audit({}), FailsWith("pool 0: page 0 has 1 leases but 0 holders"));
  cache_.Release(sequence_);
  EXPECT_OK(cache_.Audit({}));
}

TEST_F(AuditTest, FindsAnExtraLeaseOnAPageThatIsInUse) {
  const PageTable extra = cache_.Match(sequence_);
  EXPECT_THAT(cache_.Audit({{&sequence_}}), FailsWith("has 2 leases but 1 holders"));
}

}  // namespace
}  // namespace shardwell

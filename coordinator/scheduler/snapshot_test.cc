// Tests where the CacheManager takes snapshots of a recurrent state, and which hits they give.
#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

#include "base/testing/testing.h"
#include "coordinator/scheduler/scheduler_harness.h"

namespace shardwell {
namespace {

constexpr HarnessOptions kHybrid{.pages = 1000, .max_batched_tokens = 200, .states = 24};

HarnessOptions WithStore(HarnessOptions options) {
  options.use_store = true;
  return options;
}

// Returns a sequence whose prompt is `prefix`, and then `own_tokens` tokens that no other has.
SequenceSpec After(std::span<const TokenId> prefix, uint64_t id, int own_tokens, int new_tokens) {
  std::vector<TokenId> prompt(prefix.begin(), prefix.end());
  const SequenceSpec own = MakeSpec(id, own_tokens, new_tokens, /*text_seed=*/id + 100);
  prompt.insert(prompt.end(), own.tokens.prompt().begin(), own.tokens.prompt().end());
  return {.id = own.id,
          .tokens = SequenceTokens(prompt),
          .max_length = static_cast<int>(prompt.size()) + new_tokens};
}

int CountSnapshots(const FakeRanks::Store& store) {
  return static_cast<int>(std::ranges::count(store, kFakeStatePool,
                                             [](const auto& entry) { return entry.first.second; }));
}

// A template keeps the whole answer, or all but its end, or drops it with the prompt's last tokens.
TEST(SnapshotTest, ATurnRecomputesAtMostTwoBlocksOfWhatItShares) {
  for (const bool restarts : {false, true}) {
    for (const int drafts : {0, 5}) {
      HarnessOptions options = restarts ? WithStore(kHybrid) : kHybrid;
      options.max_drafts = drafts;
      const auto store = std::make_shared<FakeRanks::Store>();
      auto h = std::make_unique<Harness>(options, store);
      std::vector<TokenId> shared;
      for (uint64_t turn = 0; turn < 12; ++turn) {
        if (restarts) h = std::make_unique<Harness>(options, store);
        const SequenceSpec spec = After(shared, turn, 37 + 11 * static_cast<int>(turn), 290);
        h->Add(spec);
        h->RunToEnd();
        EXPECT_LE(std::ssize(shared) - h->cached[turn], 2 * kBlockTokens) << "turn " << turn;
        shared.assign(spec.tokens.prompt().begin(), spec.tokens.prompt().end());
        const std::vector<TokenId>& answer = h->received[spec.id];
        if (turn % 3 != 2) shared.insert(shared.end(), answer.begin(), answer.end());
        if (turn % 3 != 0) shared.resize(shared.size() - 30);
      }
    }
  }
}

TEST(SnapshotTest, ASharedPrefixIsAHitFromTheThirdRequestOn) {
  Harness h(kHybrid);
  const SequenceSpec system = MakeSpec(0, 700, 1);
  for (uint64_t id = 1; id <= 4; ++id) {
    h.Add(After(system.tokens.prompt(), id, 400, 5));
    h.RunToEnd();
    EXPECT_EQ(h.cached[id], id < 3 ? 0 : 640);
  }
  EXPECT_EQ(h.scheduler.counters().hits_cut_short, 1);
  EXPECT_EQ(h.scheduler.counters().tokens_cut_short, 640);
}

TEST(SnapshotTest, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  Harness h(kHybrid);
  const SequenceSpec system = MakeSpec(0, 700, 1);
  for (uint64_t id = 1; id <= 6; ++id) h.Add(After(system.tokens.prompt(), id, 400, 5));
  h.RunToEnd();
  for (uint64_t id = 2; id <= 6; ++id) EXPECT_EQ(h.cached[id], 640);
}

TEST(SnapshotTest, AHitNeverCoversTheLastToken) {
  Harness h(kHybrid);
  for (uint64_t id = 1; id <= 2; ++id) {
    h.Add(MakeSpec(id, 3 * kBlockTokens, 5));
    h.RunToEnd();
  }
  EXPECT_EQ(h.cached[2], 2 * kBlockTokens);
  EXPECT_EQ(h.scheduler.counters().hits_cut_short, 0);
}

TEST(SnapshotTest, ALongAnswerLeavesSnapshotsOnlyAtTheIntervalAndItsEnd) {
  HarnessOptions options = WithStore(kHybrid);
  options.snapshot_interval = 1024;
  const auto store = std::make_shared<FakeRanks::Store>();
  Harness h(options, store);
  h.Add(MakeSpec(1, 200, 2300));
  h.RunToEnd();
  // They are at 128, 1024, 2048 and 2432.
  EXPECT_EQ(CountSnapshots(*store), 4);
  EXPECT_EQ(h.pages(kFakeStatePool).cached, 4);
}

TEST(SnapshotTest, AfterAFailoverAtMostAnIntervalIsRecomputed) {
  HarnessOptions options = WithStore(kHybrid);
  options.snapshot_interval = 512;
  const auto store = std::make_shared<FakeRanks::Store>();
  Harness failed(options, store);
  SequenceSpec spec = MakeSpec(1, 100, 2000);
  failed.Add(spec);
  while (failed.received[spec.id].size() < 1350) failed.RunTurn();
  for (const TokenId token : failed.received[spec.id]) spec.tokens.Append(token);
  spec.resumed = true;

  Harness next(options, store);
  next.Add(spec);
  next.received[spec.id] = failed.received[spec.id];
  next.RunToEnd();
  EXPECT_EQ(next.scheduler.counters().recomputed_tokens, 1450 - 1024);
}

TEST(SnapshotTest, DraftsTakeNoStatesOfTheirOwn) {
  Harness h({.pages = 100, .max_drafts = 8, .states = 2});
  h.Add(MakeSpec(1, 20, 90));
  while (!h.scheduler.idle()) {
    h.RunTurn();
    EXPECT_LE(h.pages(kFakeStatePool).held, 1);
  }
  h.RunToEnd();
  EXPECT_GT(h.scheduler.counters().accepted_tokens, 20);
}

TEST(SnapshotTest, EveryAnswerOfAFullBatchEndsWithASnapshot) {
  const auto store = std::make_shared<FakeRanks::Store>();
  Harness first(WithStore(kHybrid), store);
  std::vector<SequenceSpec> specs;
  for (uint64_t id = 0; id < 24; ++id) {
    specs.push_back(MakeSpec(id, 140, 400 + 9 * static_cast<int>(id), /*text_seed=*/id));
    first.Add(specs.back());
  }
  first.RunToEnd();
  Harness second(WithStore(kHybrid), store);
  for (const SequenceSpec& spec : specs) {
    std::vector<TokenId> history(spec.tokens.prompt().begin(), spec.tokens.prompt().end());
    std::ranges::copy(first.received[spec.id], std::back_inserter(history));
    const auto id = static_cast<uint64_t>(spec.id);
    second.Add(After(history, id, 20, 1));
    second.RunToEnd();
    EXPECT_EQ(second.cached[id], (history.size() - 1) / kBlockTokens * kBlockTokens);
  }
}

TEST(SnapshotTest, KvFromTheStoreWithoutASnapshotIsNoHitInTheStore) {
  const auto store = std::make_shared<FakeRanks::Store>();
  Harness other(WithStore(kHybrid), store);
  other.Add(MakeSpec(1, 2000, 1));
  other.RunToEnd();
  Harness h(WithStore(kHybrid), store);
  for (const int length : {300, 1000}) {
    h.Add(MakeSpec(length, length, 1));
    h.RunToEnd();
  }
  EXPECT_EQ(h.scheduler.counters().radix_hit_tokens, 256);
  EXPECT_EQ(h.scheduler.counters().store_hit_tokens, 0);
}

TEST(SnapshotTest, NoMoreSequencesRunThanAThirdOfTheStates) {
  Harness h({.pages = 100, .states = 12});
  for (uint64_t id = 1; id <= 8; ++id) h.Add(MakeSpec(id, 4, 20, /*text_seed=*/id));
  for (int turn = 0; turn < 5; ++turn) h.RunTurn();
  EXPECT_EQ(h.scheduler.num_running(), 4);
  h.RunToEnd();
}

}  // namespace
}  // namespace shardwell

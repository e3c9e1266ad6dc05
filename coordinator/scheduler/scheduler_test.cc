#include "coordinator/scheduler/scheduler.h"

#include <deque>
#include <map>
#include <set>
#include <string>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "coordinator/scheduler/fake_ranks.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

SequenceSpec Spec(uint64_t id, int length, int new_tokens, uint64_t text = 0) {
  SequenceSpec spec{
      .id = SequenceId{id}, .prompt_length = length, .max_length = length + new_tokens};
  for (int i = 0; i < length; ++i)
    spec.tokens.push_back(static_cast<int>(Mix(text, i) % kFakeVocab));
  return spec;
}

// Keeps two steps in flight, and answers a restore `store_delay` turns late.
struct Harness {
  explicit Harness(SchedulerOptions options)
      : scheduler(Defaults(options)),
        ranks(options.pages, 1, options.window),
        window(options.window) {}

  static SchedulerOptions Defaults(SchedulerOptions options) {
    options.max_model_len = 4096;
    if (options.max_sequences == 0) options.max_sequences = 8;
    if (options.max_batched_tokens == 0) options.max_batched_tokens = 64;
    return options;
  }

  void Add(const SequenceSpec& spec) {
    CHECK_OK(scheduler.Add(spec));
    expected[spec.id] = ExpectedOutput(spec, window);
  }

  void Cancel(uint64_t id) {
    scheduler.Cancel(SequenceId{id});
    expected.erase(SequenceId{id});
    received.erase(SequenceId{id});
  }

  void Turn() {
    for (bool more = true; more;) {
      Scheduler::Work work = scheduler.Schedule();
      for (const rank::Restore& restore : work.restores) restores.emplace_back(turn, restore);
      for (const rank::Restore& prefetch : work.prefetches) prefetched += prefetch.blocks_size();
      more = work.step.has_value();
      if (more) plans.push_back(*work.step);
    }
    if (!plans.empty()) {
      copies += plans.front().copies_size();
      for (const rank::Row& row : plans.front().rows()) computed += row.tokens();
      for (const SequenceOutput& output : Unwrap(scheduler.Commit(ranks.Execute(plans.front())))) {
        received[output.id].insert(received[output.id].end(), output.tokens.begin(),
                                   output.tokens.end());
        cached[static_cast<uint64_t>(output.id)] = output.cached_tokens;
      }
      if (!plans.front().saves().empty()) exports.push_back(plans.front());
      plans.pop_front();
    }
    for (; !exports.empty() && !holds_exports; exports.pop_front()) {
      ranks.Export(exports.front());
      scheduler.CommitExport();
    }
    if (!restores.empty() && turn - restores.front().first >= store_delay) {
      const rank::Restore& restore = restores.front().second;
      scheduler.CommitRestore(ranks.Restore(restore, 99));
      asked += restore.blocks_size();
      restores.pop_front();
    }
    ++turn;
    CHECK_OK(scheduler.Audit());
  }

  void Finish() {
    for (int i = 0; i < 10000 && !scheduler.idle(); ++i) Turn();
    EXPECT_TRUE(scheduler.idle());
    EXPECT_EQ(received, expected);
    EXPECT_EQ(scheduler.pages().held, 0);
  }

  Scheduler scheduler;
  FakeRanks ranks;
  const int window;
  int store_delay = 0;
  bool holds_exports = false;
  int turn = 0;
  int copies = 0;
  int computed = 0;
  int asked = 0;  // Blocks, like the next.
  int prefetched = 0;
  std::deque<rank::StepPlan> plans;
  std::deque<rank::StepPlan> exports;
  std::deque<std::pair<int, rank::Restore>> restores;
  std::map<SequenceId, std::vector<TokenId>> expected;
  std::map<SequenceId, std::vector<TokenId>> received;
  std::map<uint64_t, int> cached;
};

TEST(SchedulerTest, OnlyConfirmedPagesOfACancelledPromptAreHit) {
  Harness h({.pages = 64});
  h.Add(Spec(1, 300, 5));
  h.Turn();
  ASSERT_EQ(h.plans.size(), 1);  // The second chunk is in flight.
  h.Cancel(1);
  h.Add(Spec(2, 300, 5));
  h.Finish();
  EXPECT_EQ(h.cached[2], 64);
}

TEST(SchedulerTest, EqualPromptsInOneStepEndUpSharingPages) {
  Harness h({.pages = 64, .max_batched_tokens = 512, .use_store = true});
  h.Add(Spec(1, 120, 20));
  h.Add(Spec(2, 120, 20));
  h.Finish();
  EXPECT_EQ(h.cached[2], 0);
  EXPECT_EQ(h.scheduler.pages().cached, 139 / 16);
  EXPECT_EQ(h.ranks.saves(), 1);
}

TEST(SchedulerTest, StepsGoOnWhileAnExportIsHeldUpAndItsPagesAreNotReused) {
  Harness h({.pages = 20, .use_store = true});
  h.holds_exports = true;
  h.Add(Spec(1, 130, 20));
  // Between them, these use every page that is not pinned several times.
  for (int id = 2; id < 8; ++id) h.Add(Spec(id, 100, 20, id));
  for (int turn = 0; turn < 500; ++turn) h.Turn();
  EXPECT_EQ(h.received, h.expected);
  EXPECT_EQ(h.scheduler.pages().held, kPagesPerBlock);
  EXPECT_FALSE(h.scheduler.idle());

  // This one needs the pinned pages too, and so pushes the block out of the pool.
  h.Add(Spec(8, 310, 5, 8));
  h.holds_exports = false;
  h.Finish();
  h.Add(Spec(9, 130, 20));
  h.Finish();
  EXPECT_EQ(h.scheduler.counters().store_hit_tokens, kBlockTokens);
}

TEST(SchedulerTest, ASequenceHoldsOnlyTheWindowPagesThatItStillReads) {
  Harness h({.pages = 200, .window = 100, .window_pages = 200});
  h.Add(Spec(1, 2000, 300));
  int most = 0;
  for (; !h.scheduler.idle(); h.Turn())
    most = std::max(most, h.scheduler.window_pages().value().held);
  // The window, the rest of its first block, and two chunks in flight.
  EXPECT_LE(most, CeilDiv(100 + kBlockTokens + 2 * 64, kPageTokens));
  h.Add(Spec(2, 2000, 1));
  h.Finish();
  EXPECT_EQ(h.cached[2], 1999);
}

TEST(SchedulerTest, AHitLeavesATokenToCompute) {
  for (const auto& [length, cached] : {std::pair(1, 0), {16, 15}, {17, 16}, {32, 31}}) {
    Harness h({.pages = 8});
    for (uint64_t id : {1, 2}) {
      h.Add(Spec(id, length, 3));
      h.Finish();
    }
    EXPECT_EQ(h.cached[2], cached);
  }
}

TEST(SchedulerTest, AForkSharesWholePagesAndCopiesThePartialTail) {
  Harness h({.pages = 64});
  for (int choice = 0; choice < 3; ++choice) {
    SequenceSpec spec = Spec(choice, 40, 6);
    spec.sampling.set_choice(choice);
    if (choice > 0) spec.fork_of = SequenceId{0};
    h.Add(spec);
  }
  h.Finish();
  EXPECT_EQ(h.copies, 2);
  EXPECT_EQ(h.computed, 39 + 3 * 6);
}

TEST(SchedulerTest, APromptThatEndsOnABlockEdgeRestoresThatBlockToo) {
  Harness h({.pages = 20, .use_store = true});
  for (uint64_t text : {1, 2, 3, 1}) {
    h.Add(Spec(h.expected.size(), text == 1 ? 256 : 310, 1, text));
    h.Finish();
  }
  EXPECT_EQ(h.cached[3], 255);
  EXPECT_EQ(h.scheduler.counters().store_hit_tokens, 255);
}

TEST(SchedulerTest, RequestsForOnePrefixShareOneComputationAndThenOneRestore) {
  Harness h({.pages = 60, .max_batched_tokens = 2048, .use_store = true});
  h.store_delay = 3;
  const auto run = [&h](int count, int length, uint64_t text) {
    h.computed = h.asked = 0;
    for (int i = 0; i < count; ++i) h.Add(Spec(h.expected.size(), length, 1, text));
    h.Finish();
  };
  run(4, 4 * kBlockTokens + 3, 1);
  EXPECT_EQ(h.computed, 4 * kBlockTokens + 4 * 3);
  run(1, 60 * kPageTokens, 2);
  run(4, 4 * kBlockTokens + 3, 1);
  EXPECT_EQ(h.asked, 4);
  EXPECT_EQ(h.computed, 4 * 3);
}

TEST(SchedulerTest, AQueuedRequestsBlocksAreFetchedOnceWhileItWaits) {
  Harness h({.pages = 60, .max_sequences = 1, .use_store = true});
  h.Add(Spec(1, 10, 50, 1));
  h.Add(Spec(2, 300, 1, 2));
  for (int i = 0; i < 10; ++i) h.Turn();
  EXPECT_EQ(h.asked, 0);
  EXPECT_EQ(h.prefetched, 2);
  h.Finish();
}

TEST(SchedulerTest, APromptTooLargeForThePoolIsRefusedByName) {
  Harness h({.pages = 4});
  EXPECT_THAT(h.scheduler.Add(Spec(1, 65, 1)), FailsWith("--kv-cache-memory-bytes"));
  for (uint64_t id : {2, 3}) {
    h.Add(Spec(id, 64, 1));
    h.Finish();
  }
}

TEST(SchedulerTest, RequestsThatEachNeedMostOfThePoolFinishDespiteASlowStore) {
  for (int prompt : {20, 300}) {
    Harness h({.pages = 40, .use_store = true});
    h.store_delay = 25;
    for (uint64_t id = 0; id < 4; ++id) h.Add(Spec(id, prompt, 384 - prompt, id));
    h.Finish();
    EXPECT_LE(h.scheduler.counters().preemptions, 6);
  }
}

TEST(SchedulerTest, CancellingInEveryStateLeaksNothing) {
  std::set<std::string> states;
  for (int turns = 0; turns < 90; ++turns) {
    for (uint64_t victim = 0; victim < 3; ++victim) {
      Harness h({.pages = 22, .max_sequences = 2, .max_drafts = 3, .use_store = true});
      h.store_delay = 2;
      for (uint64_t id = 0; id < 3; ++id) h.Add(Spec(id, 130, 90, id));
      for (int i = 0; i < turns; ++i) h.Turn();
      if (h.scheduler.waiting() > h.restores.size()) states.insert("queued");
      if (!h.restores.empty()) states.insert("restoring");
      if (h.scheduler.counters().preemptions > 0 && h.scheduler.running() == 1)
        states.insert("preempted");
      for (const rank::StepPlan& plan : h.plans) {
        for (const rank::Row& row : plan.rows()) {
          if (row.tokens() > 1) states.insert("prefill");
          if (row.tokens() == 1) states.insert(row.max_drafts() > 0 ? "verify" : "decode");
        }
      }
      h.Cancel(victim);
      h.Finish();
    }
  }
  EXPECT_THAT(states,
              ElementsAre("decode", "preempted", "prefill", "queued", "restoring", "verify"));
}

TEST(SchedulerTest, ARestoreThatNeverEndsKeepsItsPagesAndStopsNoOne) {
  Harness h({.pages = 16, .use_store = true});
  h.store_delay = 1 << 30;
  h.Add(Spec(1, 130, 1));
  h.Turn();
  h.Cancel(1);
  h.Add(Spec(2, 50, 20));
  for (int i = 0; i < 50; ++i) h.Turn();
  EXPECT_EQ(h.received, h.expected);
  EXPECT_EQ(h.scheduler.pages().held, kPagesPerBlock);
}

TEST(SchedulerTest, LowerPriorityValuesRunFirst) {
  Harness h({.pages = 16, .max_sequences = 1});
  h.Add(Spec(1, 5, 2));
  SequenceSpec urgent = Spec(2, 5, 2);
  urgent.priority = -1;
  h.Add(urgent);
  h.Turn();
  EXPECT_THAT(h.received, ElementsAre(testing::Key(urgent.id)));
}

TEST(SchedulerTest, AStopAmongAcceptedDraftsCutsTheRest) {
  Scheduler scheduler(Harness::Defaults({.pages = 4, .max_drafts = 6}));
  SequenceSpec spec = Spec(1, 10, 20);
  spec.sampling.add_stop_tokens(7);
  ASSERT_OK(scheduler.Add(spec));
  const auto step = [&](const std::vector<TokenId>& tokens) {
    rank::StepResult result;
    result.set_step(scheduler.Schedule().step.value().step());
    result.add_rows()->mutable_tokens()->Assign(tokens.begin(), tokens.end());
    return scheduler.Commit(result);
  };
  ASSERT_OK(step({1}));
  const SequenceOutput output = Unwrap(step({2, 3, 7, 4, 5, 6, 8})).at(0);
  EXPECT_THAT(output.tokens, ElementsAre(2, 3, 7));
  EXPECT_EQ(output.finish, Finish::kStop);
  EXPECT_EQ(scheduler.pages().cached, 0);  // The drafts after the stop would have filled a page.

  ASSERT_OK(scheduler.Add(Spec(2, 10, 20)));
  EXPECT_THAT(step({1, 2}), FailsWith("has 2 tokens"));
}

}  // namespace
}  // namespace shardwell

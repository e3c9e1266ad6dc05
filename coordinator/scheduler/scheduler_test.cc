// Tests of who runs when, and of how sequences end.
#include "coordinator/scheduler/scheduler.h"

#include <set>
#include <string>
#include <vector>

#include "base/testing/testing.h"
#include "coordinator/scheduler/scheduler_harness.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

TEST(SchedulerTest, AQueuedRequestsBlocksAreFetchedOnceWhileItWaits) {
  Harness h({.pages = 60, .max_sequences = 1, .use_store = true});
  h.Add(MakeSpec(1, 10, 50, 1));
  h.Add(MakeSpec(2, 300, 1, 2));
  for (int i = 0; i < 10; ++i) h.RunTurn();
  EXPECT_EQ(h.requested_blocks, 0);
  EXPECT_EQ(h.prefetched_blocks, 2);
  h.RunToEnd();
}

TEST(SchedulerTest, APromptTooLargeForThePoolIsRefusedByName) {
  Harness h({.pages = 4});
  EXPECT_THAT(h.scheduler.Add(MakeSpec(1, 65, 1)), FailsWith("--kv-cache-memory-bytes"));
  for (uint64_t id : {2, 3}) {
    h.Add(MakeSpec(id, 64, 1));
    h.RunToEnd();
  }
}

TEST(SchedulerTest, RequestsThatEachNeedMostOfThePoolFinishDespiteASlowStore) {
  for (int prompt : {20, 300}) {
    Harness h({.pages = 40, .use_store = true});
    h.restore_delay = 25;
    for (uint64_t id = 0; id < 4; ++id) h.Add(MakeSpec(id, prompt, 384 - prompt, id));
    h.RunToEnd();
    EXPECT_LE(h.scheduler.counters().preemptions, 6);
  }
}

TEST(SchedulerTest, CancellingInEveryStateLeaksNothing) {
  std::set<std::string> states;
  for (int turns = 0; turns < 90; ++turns) {
    for (uint64_t victim = 0; victim < 3; ++victim) {
      Harness h({.pages = 22, .max_sequences = 2, .max_drafts = 3, .use_store = true});
      h.restore_delay = 2;
      for (uint64_t id = 0; id < 3; ++id) h.Add(MakeSpec(id, 130, 90, id));
      for (int i = 0; i < turns; ++i) h.RunTurn();
      if (h.scheduler.num_waiting() > h.restores.size()) states.insert("queued");
      if (!h.restores.empty()) states.insert("restoring");
      if (h.scheduler.counters().preemptions > 0 && h.scheduler.num_running() == 1)
        states.insert("preempted");
      for (const rank::StepPlan& plan : h.plans) {
        for (const rank::Row& row : plan.rows()) {
          if (row.tokens() > 1) states.insert("prefill");
          if (row.tokens() == 1) states.insert(row.max_drafts() > 0 ? "verify" : "decode");
        }
      }
      h.Cancel(victim);
      h.RunToEnd();
    }
  }
  EXPECT_THAT(states,
              ElementsAre("decode", "preempted", "prefill", "queued", "restoring", "verify"));
}

// A blocked sequence may be moved to another group, away from its cached prefix.
TEST(SchedulerTest, ASequenceThatOnlyWaitsForTheNextPlanIsNotBlocked) {
  Harness h({.pages = 16, .max_sequences = 2});
  h.Add(MakeSpec(1, 5, 20));
  h.RunTurn();
  h.Add(MakeSpec(2, 5, 20));
  EXPECT_EQ(h.scheduler.LastBlockedWaiter(), std::nullopt);
  h.Add(MakeSpec(3, 5, 20));
  h.RunTurn();
  EXPECT_EQ(h.scheduler.LastBlockedWaiter(), SequenceId{3});
}

TEST(SchedulerTest, LowerPriorityValuesRunFirst) {
  Harness h({.pages = 16, .max_sequences = 1});
  h.Add(MakeSpec(1, 5, 2));
  SequenceSpec urgent = MakeSpec(2, 5, 2);
  urgent.priority = -1;
  h.Add(urgent);
  h.RunTurn();
  EXPECT_THAT(h.received, ElementsAre(testing::Key(urgent.id)));
}

TEST(SchedulerTest, AStopAmongAcceptedDraftsCutsTheRest) {
  Scheduler scheduler(ToSchedulerOptions({.pages = 4, .max_drafts = 6}));
  SequenceSpec spec = MakeSpec(1, 10, 20);
  SetStopToken(spec, 7);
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
  // The drafts after the stop would have filled a page.
  EXPECT_EQ(scheduler.cache().allocator(kPrefixPool).counts().cached, 0);

  ASSERT_OK(scheduler.Add(MakeSpec(2, 10, 20)));
  EXPECT_THAT(step({1, 2}), FailsWith("has 2 tokens"));
}

}  // namespace
}  // namespace shardwell

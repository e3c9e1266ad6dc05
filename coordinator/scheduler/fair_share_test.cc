// Tests of how requests share steps, slots and pages. They count steps, and drive the policy
// through a Scheduler. SIMULATION_SEEDS=FIRST:END chooses the seeds of the random one.
#include <algorithm>
#include <array>
#include <cstdint>
#include <random>

#include "base/testing/testing.h"
#include "coordinator/scheduler/scheduler_harness.h"

namespace shardwell {
namespace {

constexpr int kLongPrompt = 30000;
constexpr int kFewSteps = 5;

SequenceSpec WithPriority(SequenceSpec spec, int priority) {
  spec.priority = priority;
  return spec;
}

// Adds a request with `count` choices, whose ids begin at that of `spec`.
void AddChoices(Harness& h, SequenceSpec spec, int count) {
  const SequenceId first = spec.id;
  spec.request = first;
  for (int choice = 0; choice < count; ++choice) {
    spec.id = SequenceId{static_cast<uint64_t>(first) + choice};
    spec.sampling.set_choice(choice);
    h.Add(spec);
    spec.fork_of = first;
  }
}

// Adds a request with `count` different prompts, whose ids begin at `first`.
void AddList(Harness& h, uint64_t first, int count, int length, int new_tokens) {
  for (uint64_t id = first; id < first + count; ++id) {
    SequenceSpec spec = MakeSpec(id, length, new_tokens, /*text_seed=*/id);
    spec.request = SequenceId{first};
    h.Add(spec);
  }
}

void RunTurns(Harness& h, int turns) {
  for (int i = 0; i < turns; ++i) h.RunTurn();
}

// Adds a sequence at the worst moment, when two steps have just been sent. Returns the number of
// steps, those two included, up to the one that gives it a token.
int StepsToFirstToken(Harness& h, const SequenceSpec& spec) {
  h.Plan();
  h.Add(spec);
  const int start = h.turn;
  while (!h.received.contains(spec.id) && h.turn - start < 10000) h.RunTurn();
  return h.turn - start;
}

TEST(FairShareTest, AShortPromptDoesNotWaitForLongOnesThatRunOrQueue) {
  // In the small pool, the second long prompt is first in the queue and does not fit.
  for (const int pages : {6000, 2000}) {
    for (const int priority : {0, -1}) {
      Harness h({.pages = pages, .max_batched_tokens = 512});
      for (uint64_t id = 1; id <= 3; ++id) h.Add(MakeSpec(id, kLongPrompt, 20, id));
      // These arrive during the first prefill, and during the decoding that follows it.
      RunTurns(h, 3);
      EXPECT_LE(StepsToFirstToken(h, WithPriority(MakeSpec(4, 200, 2, 4), priority)), kFewSteps);
      while (!h.received.contains(SequenceId{1})) h.RunTurn();
      EXPECT_LE(StepsToFirstToken(h, WithPriority(MakeSpec(5, 200, 2, 5), priority)), kFewSteps);
      h.RunToEnd();
      EXPECT_EQ(h.scheduler.counters().preemptions, 0);
    }
  }
}

TEST(FairShareTest, AShortPromptDoesNotWaitLongForBlocksThatALongOneHasClaimed) {
  Harness h({.pages = 6000, .max_batched_tokens = 512});
  h.Add(MakeSpec(1, kLongPrompt, 1, 1));
  // This starts with what the next one leaves of a step, and then waits for the first in both
  // lanes.
  h.Add(MakeSpec(2, kLongPrompt - 500, 1, 2));
  h.Add(MakeSpec(3, 250, 1, 3));
  RunTurns(h, 3);
  ASSERT_EQ(h.scheduler.num_running(), 2);
  EXPECT_LE(StepsToFirstToken(h, MakeSpec(4, 300, 1, 2)), kFewSteps);
  EXPECT_EQ(h.cached[4], 256);
  h.RunToEnd();
}

TEST(FairShareTest, EqualPromptsFinishOneAfterAnotherInFullSteps) {
  Harness h({.pages = 2000, .max_batched_tokens = 256});
  for (uint64_t id = 1; id <= 8; ++id) h.Add(MakeSpec(id, 1024, 1, id));
  for (size_t finished = 1; finished <= 8; ++finished) {
    RunTurns(h, 4);
    EXPECT_EQ(h.received.size(), finished);
  }
  h.RunToEnd();
}

TEST(FairShareTest, ALongPromptKeepsHalfOfEachStepAmongEndlessShortOnes) {
  Harness h({.pages = 2000, .max_batched_tokens = 256});
  h.Add(MakeSpec(1, 100 * 128, 1, 1));
  for (uint64_t id = 2; id < 102; ++id) {
    h.Add(MakeSpec(id, 200, 1, id));
    h.RunTurn();
  }
  EXPECT_TRUE(h.received.contains(SequenceId{1}));
  h.RunToEnd();
}

TEST(FairShareTest, DecodesMissNoStepForAPrefillOfAnyPriority) {
  for (const int priority : {-1, 0, 1}) {
    Harness h({.pages = 2100, .max_batched_tokens = 512});
    h.Add(WithPriority(MakeSpec(1, kLongPrompt, 1, 1), priority));
    h.Add(WithPriority(MakeSpec(2, 5, 100, 2), std::min(priority, 0)));
    h.Add(MakeSpec(3, 5, 100, 3));
    while (!h.received.contains(SequenceId{3})) h.RunTurn();
    h.Add(WithPriority(MakeSpec(4, 2000, 1, 4), priority));
    for (size_t tokens = 2; tokens <= 100; ++tokens) {
      h.RunTurn();
      ASSERT_EQ(h.received[SequenceId{3}].size(), tokens);
    }
    h.RunToEnd();
  }
}

TEST(FairShareTest, DraftsLeavePrefillsHalfOfTheStep) {
  Harness h({.pages = 400, .max_batched_tokens = 24, .max_drafts = 6});
  for (uint64_t id = 1; id <= 4; ++id) h.Add(MakeSpec(id, 2, 300, id));
  RunTurns(h, 5);
  EXPECT_LE(StepsToFirstToken(h, MakeSpec(5, 30, 1, 5)), kFewSteps);
  h.RunToEnd();
}

TEST(FairShareTest, ABetterPriorityTakesTheWholeBudget) {
  Harness h({.pages = 2200, .max_batched_tokens = 512});
  h.Add(MakeSpec(1, kLongPrompt, 1, 1));
  EXPECT_EQ(StepsToFirstToken(h, WithPriority(MakeSpec(2, 8 * 512, 1, 2), -1)), 2 + 8);
  h.RunToEnd();
}

TEST(FairShareTest, AnUrgentRequestTakesASlotAndPagesFromOnlyAsManyAsItMust) {
  struct Case {
    HarnessOptions options;
    int urgent_length;
    int preemptions;
  };
  for (const auto& [options, urgent_length, preemptions] :
       {Case{{.pages = 200, .max_sequences = 4, .max_batched_tokens = 512}, 200, 1},
        Case{{.pages = 200, .max_batched_tokens = 4}, 1, 1},
        Case{{.pages = 60, .max_batched_tokens = 512}, 400, 2},
        Case{{.pages = 60, .max_batched_tokens = 512, .window = 300}, 400, 2}}) {
    Harness h(options);
    for (uint64_t id = 1; id <= 4; ++id) h.Add(MakeSpec(id, 193, 400, id));
    while (h.received.size() < 4) h.RunTurn();
    ASSERT_EQ(h.scheduler.num_running(), 4);
    EXPECT_LE(StepsToFirstToken(h, WithPriority(MakeSpec(5, urgent_length, 2, 5), -1)), kFewSteps);
    EXPECT_EQ(h.scheduler.counters().preemptions, preemptions);
    h.RunToEnd();
  }
}

TEST(FairShareTest, NobodyIsDisplacedInVainOrForAnEqual) {
  Harness h({.pages = 40, .max_sequences = 2, .max_batched_tokens = 512});
  h.Add(WithPriority(MakeSpec(1, 400, 30, 1), -1));
  h.Add(MakeSpec(2, 20, 30, 2));
  RunTurns(h, 3);
  h.Add(WithPriority(MakeSpec(3, 400, 2, 3), -1));
  h.Add(MakeSpec(4, 20, 2, 4));
  h.RunToEnd();
  EXPECT_EQ(h.scheduler.counters().preemptions, 0);
}

TEST(FairShareTest, ARequestWithManyChoicesOrPromptsGivesANewcomerASlotAndPages) {
  for (const bool list : {false, true}) {
    for (const int pages : {2000, 60}) {
      Harness h({.pages = pages, .max_sequences = 32, .max_batched_tokens = 512});
      if (list) AddList(h, 1, 1024, 20, 12);
      if (!list) AddChoices(h, MakeSpec(1, 20, 60), 128);
      RunTurns(h, 6);
      EXPECT_LE(StepsToFirstToken(h, MakeSpec(2000, 200, 2, 7)), kFewSteps) << list << pages;
      h.RunToEnd();
    }
  }
}

TEST(FairShareTest, TwoRequestsWithManyChoicesSplitTheSlotsOnce) {
  Harness h({.pages = 2000, .max_sequences = 16, .max_batched_tokens = 512});
  AddChoices(h, MakeSpec(100, 20, 50, 1), 16);
  RunTurns(h, 6);
  AddChoices(h, MakeSpec(200, 20, 50, 2), 16);
  RunTurns(h, 10);
  EXPECT_EQ(h.received.size(), 16 + 8);
  h.RunToEnd();
  EXPECT_EQ(h.scheduler.counters().preemptions, 8);
}

TEST(FairShareTest, AListTakesTurnsWithOthersForTheOnlySlot) {
  Harness h({.pages = 100, .max_sequences = 1});
  AddList(h, 1, 100, 5, 3);
  h.Add(MakeSpec(200, 50, 2, 7));
  while (!h.received.contains(SequenceId{200})) h.RunTurn();
  EXPECT_EQ(h.received.size(), 2);
  h.RunToEnd();
}

// More requests of the same priority always arrive than the group can serve. Those that came before
// them, of whatever shape, must still end.
TEST(FairShareTest, NoOneStarvesUnderAnEndlessFlood) {
  const auto [first, end] = SimulationSeeds(60);
  for (uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "replay with SIMULATION_SEEDS=" << seed << ":" << seed + 1);
    std::mt19937_64 random(seed);
    const auto below = [&random](int bound) { return static_cast<int>(random() % bound); };
    Harness h({.pages = 40 + below(40),
               .max_sequences = 1 + below(8),
               .max_batched_tokens = 16 + below(100),
               .max_drafts = below(2) * 3,
               .use_store = below(2) == 0,
               .window = below(2) * 40});
    uint64_t id = 0;
    const auto add = [&](int max_length) {
      const int count = below(4) == 0 ? 1 + below(12) : 1;
      const int length = 1 + below(max_length);
      if (below(2) == 0) {
        AddList(h, id, count, length, 1 + below(30));
      } else {
        AddChoices(h, MakeSpec(id, length, 1 + below(30), below(3)), count);
      }
      id += count;
    };
    const int flood_length = std::array{4, 40, 300}[below(3)];
    for (int i = 0; i < 6; ++i) add(i % 2 == 0 ? flood_length : 600);
    const auto early = h.expected;
    const auto has_ended = [&h](const auto& entry) {
      return h.received[entry.first] == entry.second;
    };
    while (!std::ranges::all_of(early, has_ended)) {
      ASSERT_LT(h.turn, 10000);
      while (h.scheduler.num_waiting() < early.size() + 10) add(flood_length);
      h.RunTurn();
    }
    // A small pool may preempt a sequence more than once, but going in circles would cost far more.
    EXPECT_LE(h.scheduler.counters().preemptions, 2 * h.received.size());
  }
}

}  // namespace
}  // namespace shardwell

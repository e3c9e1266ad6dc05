// Tests in the simulator that one request does not hold up another. They count steps.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/testing/testing.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

class SharingTest : public testing::Test {
 protected:
  // Starts one group of two ranks, and a spare.
  void StartCluster(const Simulator::Options& options) {
    sim_.emplace(options, 0);
    for (int i = 0; i < 3; ++i) sim_->Start();
    sim_->RunFor(absl::Seconds(3));
  }

  SequenceSpec Spec(int prompt, int output, int priority = 0) {
    return {
        .tokens = sim_->RandomPrompt(prompt), .max_length = prompt + output, .priority = priority};
  }

  SequenceSpec Constrained(int prompt, int output) {
    SequenceSpec spec = Spec(prompt, output);
    spec.sampling.set_constrained(true);
    return spec;
  }

  int64_t Steps() { return sim_->Status().groups(0).steps(); }

  // Returns the number of steps that are committed until `stream` has `tokens` tokens.
  int64_t StepsUntil(const SimulatedStream& stream, size_t tokens) {
    const int64_t before = Steps();
    EXPECT_TRUE(sim_->RunUntil([&] { return stream.tokens.size() >= tokens; }));
    return Steps() - before;
  }

  void ExpectAllExact() {
    ASSERT_TRUE(sim_->RunUntil([&] { return sim_->streams_ended(); }));
    for (const SimulatedStream& stream : sim_->streams()) {
      EXPECT_EQ(stream.tokens, ExpectedOutput(stream.spec));
    }
  }

  std::optional<Simulator> sim_;
};

TEST_F(SharingTest, AShortRequestBehindALongPrefillGetsATokenWithinFiveStepsAndThenInEach) {
  StartCluster({.pages = 2000});
  const SimulatedStream& long_one = *sim_->Submit(Spec(30000, 1))[0];
  ASSERT_TRUE(sim_->RunUntil([&] { return Steps() > 5; }));
  const SimulatedStream& short_one = *sim_->Submit(Spec(20, 50))[0];
  EXPECT_LE(StepsUntil(short_one, 1), 5);
  const int64_t tokens_left = 50 - std::ssize(short_one.tokens);
  // Two steps may be committed in one slice of time.
  EXPECT_LE(StepsUntil(short_one, 50), tokens_left + 1);
  EXPECT_TRUE(long_one.tokens.empty());
  ExpectAllExact();
}

TEST_F(SharingTest, ANewcomerBehindFullSlotsGetsATokenWithinFiveSteps) {
  for (const bool urgent : {false, true}) {
    StartCluster({.pages = 400, .max_sequences = 8});
    for (int i = 0; i < (urgent ? 8 : 1); ++i) sim_->Submit(Spec(20, 40), urgent ? 1 : 128);
    ASSERT_TRUE(sim_->RunUntil([&] { return Steps() > 8; }));
    ASSERT_EQ(sim_->Status().groups(0).running(), 8);
    EXPECT_LE(StepsUntil(*sim_->Submit(Spec(20, 5, urgent ? -1 : 0))[0], 1), 5);
    ExpectAllExact();
  }
}

TEST_F(SharingTest, AStarvedRequestWithManyChoicesTakesOnlyItsShareFromUrgentOnes) {
  StartCluster({.pages = 2000, .max_sequences = 4});
  const SimulatedStream& urgent = *sim_->Submit(Spec(10, 3000, -1), 4)[0];
  const std::vector<SimulatedStream*> starved = sim_->Submit(Spec(10, 100), 4);
  StepsUntil(*starved[1], 5);
  const size_t urgent_tokens = urgent.tokens.size();
  ASSERT_LT(urgent_tokens, 2900);
  EXPECT_LE(StepsUntil(urgent, urgent_tokens + 50), 51);
  EXPECT_TRUE(starved[2]->tokens.empty());
}

TEST_F(SharingTest, SlowMasksHoldUpNoStepAndChangeNoTokenEvenAcrossAFailover) {
  StartCluster({.max_drafts = 3, .slow_mask_period = 1, .max_mask_ms = 20000});
  SequenceSpec scored = Constrained(300, 6);
  scored.sampling.set_prompt_logprobs(0);
  const SimulatedStream& slow = *sim_->Submit(std::move(scored), 3)[0];
  const SimulatedStream& other = *sim_->Submit(Spec(10, 400))[0];
  ASSERT_TRUE(sim_->RunUntil([&] { return other.end.has_value(); }));
  EXPECT_FALSE(slow.end);
  // Most of these masks take longer than a step may.
  EXPECT_EQ(sim_->Status().groups(0).epoch(), 1);
  StepsUntil(slow, 3);
  sim_->Kill(*sim_->Holder(0, 1));
  ExpectAllExact();
  EXPECT_EQ(slow.prompt_logprobs, 299);
}

TEST_F(SharingTest, AGrammarIsInEveryStepButForAFewAfterEachSlowMask) {
  for (const int period : {0, 150}) {
    StartCluster({.slow_mask_period = period});
    sim_->Submit(Spec(10, 1000));
    const SimulatedStream& stream = *sim_->Submit(Constrained(10, 300))[0];
    int64_t steps_with_no_token = 0;
    int64_t longest_streak = 0;
    int64_t streak = 0;
    while (!stream.end) {
      const size_t tokens = stream.tokens.size();
      const int64_t steps = StepsUntil(stream, tokens + 1);
      const int64_t missed = steps - static_cast<int64_t>(stream.tokens.size() - tokens);
      steps_with_no_token += missed;
      streak = missed == 0 && steps_with_no_token > 1 ? streak + 1 : 0;
      longest_streak = std::max(longest_streak, streak);
    }
    if (period == 0) {
      EXPECT_LE(steps_with_no_token, 2);
    } else {
      EXPECT_GT(sim_->slow_masks(), 0);
      EXPECT_GT(longest_streak, 20);
    }
    ExpectAllExact();
  }
}

}  // namespace
}  // namespace shardwell

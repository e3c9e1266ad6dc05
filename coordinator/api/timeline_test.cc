// Tests how phases become intervals, and the limits on what one request records.
#include "coordinator/api/timeline.h"

#include "base/testing/testing.h"

namespace shardwell {
namespace {

absl::Time At(int seconds) { return absl::FromUnixSeconds(seconds); }

TEST(TimelineTest, TheQueueTimeIncludesRestoresAndAHandOff) {
  Timeline timeline(/*prompts=*/1, /*keeps_intervals=*/false);
  int now = 10;
  for (const Phase phase : {Phase::kQueued, Phase::kRestore, Phase::kQueued, Phase::kPrefill,
                            Phase::kHandOff, Phase::kPrefill, Phase::kDecode}) {
    timeline.Enter(0, phase, 0, At(now++));
  }
  const Timeline::Wait wait = timeline.WaitUntil(0, At(17));
  EXPECT_EQ(wait.queue, absl::Seconds(4));
  EXPECT_EQ(wait.prefill, absl::Seconds(3));
  EXPECT_TRUE(timeline.intervals().empty());
}

TEST(TimelineTest, APromptThatFirstStartsDuringARecoveryHasQueuedUntilItsFirstToken) {
  Timeline timeline(/*prompts=*/1, /*keeps_intervals=*/false);
  timeline.Enter(0, Phase::kQueued, std::nullopt, At(1));
  timeline.Enter(0, Phase::kRecovery, 0, At(2));
  timeline.Enter(0, Phase::kDecode, 1, At(5));
  EXPECT_EQ(timeline.WaitUntil(0, At(5)).queue, absl::Seconds(4));
}

TEST(TimelineTest, EachIntervalEndsWhereTheNextOfItsPromptBegins) {
  Timeline timeline(/*prompts=*/2, /*keeps_intervals=*/true);
  timeline.Enter(0, Phase::kPrefill, 3, At(1));
  timeline.Enter(1, Phase::kQueued, std::nullopt, At(2));
  timeline.Enter(0, Phase::kHandOff, 3, At(4));
  timeline.End(0, At(6));
  timeline.Enter(0, Phase::kQueued, 3, At(7));
  timeline.End(0, At(9));
  timeline.End(1, At(9));
  using ::testing::FieldsAre;
  EXPECT_THAT(timeline.intervals(),
              ::testing::ElementsAre(FieldsAre(Phase::kPrefill, 0, 3, At(1), At(4)),
                                     FieldsAre(Phase::kHandOff, 0, 3, At(4), At(6)),
                                     FieldsAre(Phase::kQueued, 1, std::nullopt, At(2), At(9))));
}

TEST(TimelineTest, CountsWhatIsBeyondItsLimits) {
  constexpr int kPrompts = 20;
  constexpr int kPhases = 100;
  Timeline timeline(kPrompts, /*keeps_intervals=*/true);
  for (int prompt = 0; prompt < kPrompts; ++prompt) {
    for (int i = 0; i < kPhases; ++i)
      timeline.Enter(prompt, i % 2 == 0 ? Phase::kQueued : Phase::kPrefill, 0, At(i));
    timeline.End(prompt, At(kPhases));
  }
  const std::vector<Timeline::Interval> kept = timeline.intervals();
  ASSERT_EQ(kept.size(), Timeline::kMaxPrompts * Timeline::kMaxIntervalsPerPrompt);
  EXPECT_EQ(timeline.dropped_intervals(), int64_t{kPrompts} * kPhases - std::ssize(kept));
  EXPECT_EQ(kept.back().end - kept.back().begin, absl::Seconds(1));
  EXPECT_EQ(timeline.WaitUntil(kPrompts - 1, At(5)).queue, absl::Seconds(1));
}

}  // namespace
}  // namespace shardwell

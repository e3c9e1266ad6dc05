// Tests which reservations a MemoryBudget grants.
#include "base/memory_budget.h"

#include <deque>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

constexpr size_t kMiB = 1 << 20;

// Adds reservations of `bytes` until one is refused, and returns how many were granted.
int Fill(MemoryBudget& budget, size_t bytes, std::deque<MemoryReservation>& held) {
  int granted = 0;
  while (held.emplace_back(budget).TryResize(bytes).ok()) ++granted;
  return granted;
}

TEST(MemoryBudgetTest, LargeReservationsLeaveAnEighthForSmallOnes) {
  MemoryBudget budget(64 * kMiB);
  std::deque<MemoryReservation> held;
  EXPECT_EQ(Fill(budget, 2 * kMiB, held), 28);
  EXPECT_EQ(Fill(budget, kMiB, held), 8);
  EXPECT_EQ(budget.used(), budget.limit());
  held.clear();
  EXPECT_EQ(budget.used(), 0);
  EXPECT_EQ(Fill(budget, kMiB, held), 64);
}

TEST(MemoryBudgetTest, ARefusalSaysWhetherWaitingCanHelpAndChangesNothing) {
  MemoryBudget budget(64 * kMiB);
  MemoryReservation first(budget);
  MemoryReservation second(budget);
  EXPECT_TRUE(absl::IsOutOfRange(first.TryResize(48 * kMiB + 1)));
  EXPECT_OK(first.TryResize(48 * kMiB));
  EXPECT_OK(second.TryResize(8 * kMiB));
  EXPECT_TRUE(absl::IsResourceExhausted(second.TryResize(9 * kMiB)));
  EXPECT_THAT(second.TryResize(9 * kMiB), FailsWith("--max-request-memory"));
  EXPECT_EQ(second.bytes(), 8 * kMiB);
}

TEST(MemoryBudgetTest, AnOverdrawnBudgetStillTakesSmallReservationsAndShrinking) {
  MemoryBudget budget(64 * kMiB);
  MemoryReservation overdrawn(budget);
  overdrawn.Resize(100 * kMiB);
  std::deque<MemoryReservation> held;
  EXPECT_EQ(Fill(budget, 2 * kMiB, held), 0);
  EXPECT_EQ(Fill(budget, kMiB, held), 8);
  EXPECT_OK(overdrawn.TryResize(90 * kMiB));
  EXPECT_EQ(budget.used(), 98 * kMiB);
}

TEST(MemoryBudgetTest, WorkThatHasBegunMayOverdrawByHalf) {
  MemoryBudget budget(64 * kMiB);
  MemoryReservation answer(budget);
  EXPECT_OK(answer.TryOverdraw(96 * kMiB));
  EXPECT_TRUE(absl::IsResourceExhausted(answer.TryOverdraw(96 * kMiB + 1)));
  EXPECT_EQ(budget.used(), 96 * kMiB);
}

}  // namespace
}  // namespace shardwell

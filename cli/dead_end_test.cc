// Tests which outages end `serve`. Real ones are in tests/cluster/test_dead_ends.py.
#include "cli/dead_end.h"

#include <vector>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

constexpr absl::Duration kSecond = absl::Seconds(1);
constexpr Timeouts kTimeouts;

// A server that has just lost its last ready group.
struct Outage {
  Outage(int ranks, int groups, int spares = 0, int min_ranks = 0)
      : workers(ranks * groups + spares), detector(min_ranks, kTimeouts) {
    status.set_tensor_parallel_size(ranks);
    for (int i = 0; i < groups; ++i) {
      v1::GroupStatus& group = *status.add_groups();
      group.set_epoch(1);
      group.set_size(ranks);
    }
    EXPECT_OK(Wait(kSecond));
  }

  absl::Status Wait(absl::Duration time) { return detector.Check(time, status, workers); }

  // Each of these fails this many times, a second apart, and returns the last verdict.
  absl::Status Crash(int worker, int times) {
    return Repeat(times, [&] { workers[worker] = {workers[worker].count + 1, 0, "it crashed"}; });
  }
  absl::Status Refuse(int worker, int times) {
    WorkerFailures& failures = workers[worker];
    return Repeat(times, [&] { failures = {failures.count + 1, failures.refusals + 1, "unfit"}; });
  }
  absl::Status FailToJoin(int index, int times) {
    v1::GroupStatus& group = *status.mutable_groups(index);
    group.set_last_failure("no route");
    return Repeat(times, [&] { group.set_epoch(group.epoch() + 1); });
  }

  template <typename Fail>
  absl::Status Repeat(int times, Fail fail) {
    absl::Status verdict;
    for (int i = 0; i < times; ++i) {
      fail();
      verdict = Wait(kSecond);
    }
    return verdict;
  }

  v1::ServerStatus status;
  std::vector<WorkerFailures> workers;
  DeadEndDetector detector;
};

TEST(DeadEndTest, OneRankOfTwoIsRefusedForEver) {
  Outage outage(/*ranks=*/2, /*groups=*/1);
  EXPECT_OK(outage.Refuse(1, 4));
  EXPECT_THAT(outage.Refuse(1, 1), FailsWith("unfit"));
}

TEST(DeadEndTest, SleepIsNoOutage) {
  Outage outage(/*ranks=*/2, /*groups=*/1);
  outage.status.set_sleeping(true);
  EXPECT_OK(outage.Wait(absl::Hours(100)));
  outage.status.set_sleeping(false);
  EXPECT_OK(outage.Wait(kSecond));
  EXPECT_THAT(outage.Wait(absl::Hours(100)), FailsWith("cannot recover"));
}

TEST(DeadEndTest, FinishingRequestsBeforeASleepIsNoOutage) {
  Outage outage(/*ranks=*/2, /*groups=*/2);
  outage.status.mutable_groups(1)->set_state("ready");
  EXPECT_OK(outage.Wait(absl::Hours(100)));
  outage.status.mutable_groups(1)->set_state("waiting");
  EXPECT_THAT(outage.Wait(absl::Hours(100)), FailsWith("cannot recover"));
}

TEST(DeadEndTest, AGroupThatMayShrinkNeedsOnlyItsMinimumOfWorkers) {
  Outage outage(/*ranks=*/4, /*groups=*/1, /*spares=*/0, /*min_ranks=*/2);
  EXPECT_OK(outage.Refuse(3, 9));
  EXPECT_OK(outage.Refuse(2, 9));
  EXPECT_THAT(outage.Refuse(1, 5), FailsWith("unfit"));
}

TEST(DeadEndTest, TheWorkersThatAreNeededFollowAResize) {
  Outage outage(/*ranks=*/4, /*groups=*/1);
  outage.status.set_tensor_parallel_size(2);
  outage.status.mutable_groups(0)->set_size(2);
  outage.status.add_groups()->set_size(2);
  EXPECT_OK(outage.Refuse(3, 9));
  EXPECT_OK(outage.Refuse(2, 9));
  EXPECT_THAT(outage.Refuse(1, 5), FailsWith("unfit"));
}

TEST(DeadEndTest, CrashesEndTheServerOnlyIfTheyOutlastTheRecoveryTimeout) {
  Outage outage(/*ranks=*/1, /*groups=*/1);
  EXPECT_OK(outage.Crash(0, 10));
  // The next worker takes long to load.
  EXPECT_OK(outage.Wait(kTimeouts.load));
  EXPECT_THAT(outage.Crash(0, 1), FailsWith("it crashed"));
}

TEST(DeadEndTest, AGroupNeverJoins) {
  Outage outage(/*ranks=*/2, /*groups=*/1, /*spares=*/2);
  EXPECT_OK(outage.FailToJoin(0, 100));
  EXPECT_THAT(outage.FailToJoin(0, 30), FailsWith("group 0 cannot start: no route"));
}

TEST(DeadEndTest, TheOnlyWorkersLeftNeverJoin) {
  Outage outage(/*ranks=*/1, /*groups=*/2);
  EXPECT_OK(outage.Refuse(1, 5));
  EXPECT_THAT(outage.FailToJoin(0, 130), FailsWith("no route"));
}

TEST(DeadEndTest, AnotherGroupMayStillLoad) {
  Outage outage(/*ranks=*/1, /*groups=*/2);
  outage.status.mutable_groups(1)->add_ranks()->set_state("loading");
  EXPECT_OK(outage.Crash(0, 200));
  EXPECT_OK(outage.FailToJoin(0, 200));
}

TEST(DeadEndTest, EachRecoveryStartsTheCountAgain) {
  Outage outage(/*ranks=*/1, /*groups=*/1);
  for (int round = 1; round <= 1000; ++round) {
    ASSERT_OK(outage.Crash(0, 5));
    outage.status.set_recoveries(round);
  }
}

TEST(DeadEndTest, RefusalsWhileTheServerWasReadyDoNotCount) {
  Outage outage(/*ranks=*/1, /*groups=*/1);
  outage.status.set_ready(true);
  EXPECT_OK(outage.Refuse(0, 200));
  outage.status.set_ready(false);
  EXPECT_OK(outage.Refuse(0, 4));
}

TEST(DeadEndTest, AWorkerHangsBeforeItHasASeat) {
  Outage outage(/*ranks=*/1, /*groups=*/1);
  v1::WorkerStatus& spare = *outage.status.add_spares();
  spare.set_worker_id("worker-2");
  spare.set_state("preparing");
  EXPECT_OK(outage.Wait(2 * kTimeouts.load));
  EXPECT_THAT(outage.Wait(kTimeouts.recovery), FailsWith("worker-2 has yet to open"));
}

}  // namespace
}  // namespace shardwell

// Tests the cluster's rules one at a time, in the simulator.
#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "base/testing/testing.h"
#include "coordinator/simulator/cluster_fixture.h"
#include "coordinator/simulator/conversations.h"

namespace shardwell {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

TEST_F(ClusterTest, SavedPagesStayPinnedUntilTheLastRankHasExportedThemOrTheDeadlinePasses) {
  StartCluster({}, "aa");
  Rank(1).worker.holds_exports = true;
  ExpectExactCompletion(Submit(200, 10));
  sim_->RunFor(absl::Milliseconds(500));
  EXPECT_EQ(Status().groups(0).pool().held_pages(), kPagesPerBlock);
  Rank(1).worker.holds_exports = false;
  sim_->RunFor(absl::Milliseconds(500));
  EXPECT_EQ(Status().groups(0).pool().held_pages(), 0);
  EXPECT_EQ(Status().groups(0).epoch(), 1);

  Rank(0).worker.holds_exports = true;
  ExpectExactCompletion(Submit(200, 10));
  sim_->RunFor(absl::Seconds(5));
  EXPECT_EQ(Status().groups(0).epoch(), 2);
  EXPECT_THAT(Status().groups(0).last_failure(), HasSubstr("copying saved pages"));
}

TEST_F(ClusterTest, ALeakedPageIsReportedOnceTheGroupIsIdleAndCostsNoStreamAndNoRank) {
  for (const int pool : {kPrefixPool, kFakeWindowPool}) {
    StartCluster({.window = 40}, "aa");
    const SimulatedStream& first = SubmitAndAwaitToken();
    // This plays the bug: it takes a lease that is never released.
    const Scheduler& scheduler = sim_->cluster().groups()[0].epoch()->scheduler();
    const absl::NoDestructor<PageLease> leak(
        const_cast<PageAllocator&>(scheduler.cache().allocator(pool)).AcquireFree().value());
    ASSERT_TRUE(sim_->RunUntil([&] { return first.end.has_value(); }));
    ASSERT_TRUE(sim_->RunUntil([&] { return !sim_->faults().empty(); }));

    const SimulatedStream& second = Submit();
    ASSERT_TRUE(sim_->RunUntil([&] { return second.end.has_value(); }));
    sim_->RunFor(absl::Seconds(1));
    for (const SimulatedStream* stream : {&first, &second}) {
      EXPECT_EQ(stream->tokens, ExpectedOutput(stream->spec, 40));
    }
    EXPECT_THAT(sim_->faults(),
                ElementsAre(HasSubstr(absl::StrCat("pool ", pool, ": page ", leak->group().index(),
                                                   " has 1 leases but 0 holders"))));
    const v1::GroupStatus group = Status().groups(0);
    EXPECT_EQ(group.epoch(), 2);
    EXPECT_THAT(group.last_failure(), HasSubstr("failed their audit"));
    EXPECT_EQ(group.pool().held_pages() + group.window_pool().held_pages(), 0);
    for (const SimulatedProcess& process : sim_->processes()) EXPECT_EQ(process.worker.loads(), 1);
  }
}

TEST_F(ClusterTest, GroupsEndUpOnOneHostInAnyOrderOfArrival) {
  for (const absl::Duration gap : {absl::Milliseconds(10), absl::Seconds(4)}) {
    std::string order = "aabb";
    do {
      StartCluster({.groups = 2}, order, "gpu", gap);
      EXPECT_THAT(Hosts(), UnorderedElementsAre("aa", "bb")) << order;
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST_F(ClusterTest, WorkersThatComeSlowlyAreMixedUnlessGroupsMustHaveOneHost) {
  for (const bool single : {false, true}) {
    StartCluster({.size = 4, .groups = 3, .single_host_groups = single}, "aabcabbcabcc", "gpu",
                 absl::Seconds(2));
    EXPECT_EQ(testing::Value(Hosts(), UnorderedElementsAre("aaaa", "bbbb", "cccc")), single);
  }
}

TEST_F(ClusterTest, GpusOfALeavingHostServeOnUntilAnotherHostHasLoadedTheirGroup) {
  for (const bool busy : {false, true}) {
    StartCluster({}, "aabcc", "gpu");
    const SimulatedStream* stream = busy ? &SubmitAndAwaitToken(400) : nullptr;
    SimulatedProcess& first = Rank(0);
    Simulator::Terminate(first);
    Simulator::Terminate(Rank(1));
    ASSERT_TRUE(sim_->RunUntil([&] { return sim_->Holder(0, 0) != &first; }));
    for (const int rank : {0, 1}) {
      ASSERT_NE(sim_->Holder(0, rank), nullptr);
      EXPECT_EQ(Rank(rank).worker.loads(), 1);
    }
    if (stream != nullptr) {
      EXPECT_FALSE(stream->end);
      ExpectExactCompletion(*stream);
    }
    sim_->RunFor(absl::Seconds(1));
    EXPECT_THAT(Hosts(), ElementsAre("cc"));
    EXPECT_EQ(Status().recoveries(), 0);
  }
}

TEST_F(ClusterTest, AGroupSpansAsFewHostsAsItMust) {
  StartCluster({.size = 4}, "abbccd");
  ASSERT_EQ(Hosts().size(), 1);
  EXPECT_THAT(Hosts()[0], testing::WhenSorted(ElementsAre('b', 'b', 'c', 'c')));
  EXPECT_EQ(Status().spares_size(), 2);
}

TEST_F(ClusterTest, DevicesAndBuildsNeverMix) {
  StartCluster({.groups = 3}, "a");
  sim_->Start({.device = "gpu"});
  sim_->Start({.build = "2"});
  sim_->RunFor(absl::Seconds(10));
  EXPECT_EQ(Status().spares_size(), 3);
  sim_->Start({.build = "2"});
  sim_->RunFor(absl::Seconds(2));
  EXPECT_THAT(Hosts(), ElementsAre("aa"));
  EXPECT_EQ(Status().groups(0).ranks(0).build() + Status().groups(0).ranks(1).build(), "22");
}

TEST_F(ClusterTest, OtherWeightsAreRefusedEvenWhenEveryWorkerHasGone) {
  StartCluster({.size = 1}, "a");
  sim_->Kill(Rank(0));
  const SimulatedProcess& mismatched = sim_->Start({.name = "b", .weights = "wrong"});
  sim_->RunFor(absl::Seconds(2));
  EXPECT_EQ(mismatched.worker.loads(), 0);
  EXPECT_THAT(sim_->faults().back(), HasSubstr("worker-2 (pid 1 on b): its weights"));
}

TEST_F(ClusterTest, ASpareTakesTheRankAndTheStoreHasTheKv) {
  StartCluster({}, "aaa");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  const SimulatedProcess& survivor = Rank(0);
  sim_->RunFor(absl::Milliseconds(200));
  sim_->Kill(Rank(1));
  ExpectExactCompletion(stream);
  EXPECT_EQ(&Rank(0), &survivor);
  EXPECT_EQ(survivor.worker.loads(), 1);
  EXPECT_EQ(Status().recoveries(), 1);
  EXPECT_EQ(Status().resumed_tokens() - Status().recomputed_tokens(), kBlockTokens);
  EXPECT_EQ(Status().prompt_tokens(), 200);
}

TEST_F(ClusterTest, GpusTakeASpareFromAnotherHostOnlyUnderTheFlag) {
  for (const bool allowed : {false, true}) {
    StartCluster({.remote_spares = allowed}, "aab", "gpu");
    sim_->Kill(Rank(1));
    sim_->RunFor(absl::Seconds(20));
    EXPECT_EQ(Hosts(), std::vector<std::string>(allowed ? 1 : 0, "ab"));
    sim_->Start({.device = "gpu"});
    sim_->RunFor(absl::Seconds(2));
    EXPECT_THAT(Hosts(), ElementsAre("aa"));
  }
}

TEST_F(ClusterTest, OnlyTheStuckRankIsRestartedAndNotThoseThatWaitForIt) {
  for (int rank = 0; rank < 3; ++rank) {
    StartCluster({.size = 3}, "aaaa");
    SimulatedProcess& faulty = Rank(rank);
    const SimulatedStream& stream = SubmitAndAwaitToken();
    faulty.worker.stuck = true;
    ExpectExactCompletion(stream);
    for (const SimulatedProcess& process : sim_->processes()) {
      EXPECT_EQ(process.alive, &process != &faulty);
    }
  }
}

TEST_F(ClusterTest, ARankThatCannotReachTheOthersIsFoundByReplacingRanksInTurn) {
  for (int rank = 0; rank < 3; ++rank) {
    StartCluster({.size = 3}, "abcd");
    const SimulatedStream& stream = SubmitAndAwaitToken();
    SimulatedProcess& faulty = Rank(rank);
    faulty.worker.isolated = true;
    ExpectExactCompletion(stream);
    EXPECT_EQ(Status().spares(0).pid(), faulty.worker.pid());
  }
}

TEST_F(ClusterTest, AWorkerThatWakesIsASpareThatStillHasItsSlice) {
  StartCluster({}, "aaa");
  const SimulatedStream& stream = SubmitAndAwaitToken(400);
  SimulatedProcess& sleeper = Rank(1);
  sleeper.frozen = true;
  sim_->RunFor(absl::Seconds(2));
  sleeper.frozen = false;
  sim_->RunFor(absl::Seconds(1));
  EXPECT_EQ(Status().spares(0).pid(), sleeper.worker.pid());
  sim_->Kill(Rank(1));
  ExpectExactCompletion(stream);
  EXPECT_EQ(sleeper.worker.loads(), 1);
}

TEST_F(ClusterTest, WithNoSpareStreamsMoveAndSurvivorsFormANewGroup) {
  StartCluster({.groups = 2}, "aabb");
  const SimulatedStream& first = SubmitAndAwaitToken();
  const SimulatedStream& second = SubmitAndAwaitToken(400);
  sim_->Kill(Rank(1, 0));
  ExpectExactCompletion(first);
  sim_->Kill(Rank(0, 1));
  ExpectExactCompletion(second);
  EXPECT_EQ(Hosts().size(), 1);
  for (const SimulatedProcess& process : sim_->processes()) EXPECT_EQ(process.worker.loads(), 1);
}

TEST_F(ClusterTest, RequestsWaitForTheRecoveryTimeoutAndNoLonger) {
  StartCluster({}, "aa");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  sim_->Kill(Rank(0));
  sim_->RunFor(Timeouts().recovery - absl::Seconds(1));
  const SimulatedStream& late = Submit();
  EXPECT_FALSE(stream.end || late.end);
  sim_->RunFor(absl::Seconds(2));
  for (const SimulatedStream* failed : {&stream, &late, &std::as_const(Submit())}) {
    EXPECT_THAT(failed->end.value_or(absl::OkStatus()), FailsWith("--recovery-timeout"));
  }
}

TEST_F(ClusterTest, AStreamKeepsItsDeviceIfItCanAndIsMarkedInexactIfItCannot) {
  for (const bool has_spare : {true, false}) {
    StartCluster({.size = 1, .groups = 2}, "a");
    const SimulatedStream& stream = SubmitAndAwaitToken(400);
    sim_->Start({.device = "gpu"});
    sim_->RunFor(absl::Seconds(1));
    if (has_spare) sim_->Start();
    sim_->RunFor(absl::Milliseconds(200));
    sim_->Kill(Rank(0));
    ExpectExactCompletion(stream);
    EXPECT_EQ(stream.inexact_tokens, has_spare ? 0 : 200);
  }
}

TEST_F(ClusterTest, ARequestThatKillsRanksFailsAloneAndLeavesAGroupUntouched) {
  for (const uint64_t seed : {kPoisonSeed, kSlowPoisonSeed}) {
    StartCluster({.groups = 3, .max_delay_ms = 0}, "aaaaaa");
    std::vector<const SimulatedStream*> others(9);
    for (auto& other : others) other = &SubmitAndAwaitToken(300);
    const SimulatedStream& poison = Submit(100, 100, seed);
    int restarts = 0;
    ASSERT_TRUE(sim_->RunUntil([&] {
      sim_->RunFor(absl::Seconds(1));
      for (; restarts < std::ranges::count(sim_->processes(), false, &SimulatedProcess::alive);
           ++restarts) {
        sim_->Start();
      }
      return sim_->streams_ended();
    }));
    for (const SimulatedStream* other : others) ExpectExactCompletion(*other);
    EXPECT_THAT(*poison.end, FailsWith("4 times running"));
    EXPECT_EQ(restarts, 4);
    const v1::ServerStatus status = Status();
    EXPECT_GE(std::ranges::count(status.groups(), 1, &v1::GroupStatus::epoch), 1);
  }
}

TEST_F(ClusterTest, ARankThatFailsEveryStepIsReplacedAndNoRequestIsBlamed) {
  StartCluster({}, "aaa");
  sim_->world().load_time = absl::Seconds(20);
  for (int i = 0; i < 4; ++i) SubmitAndAwaitToken();
  Rank(0).worker.fails_steps = true;
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);
}

TEST_F(ClusterTest, ALoadThatHangsIsGivenUp) {
  StartCluster({.size = 1, .timeouts = {.load = absl::Seconds(30)}}, "aaa");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  sim_->Kill(Rank(0));
  Rank(0).worker.stuck = true;
  ExpectExactCompletion(stream);
  EXPECT_THAT(sim_->faults().back(), HasSubstr("--load-timeout"));
}

TEST_F(ClusterTest, AStreamThatFitsNoOtherGroupWaitsForItsOwn) {
  StartCluster({.size = 1, .groups = 2}, "a");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  sim_->SetPoolPages(10);
  sim_->Start();
  sim_->RunFor(absl::Seconds(1));
  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Seconds(5));
  EXPECT_THAT(*Submit().end, FailsWith("do not fit the KV pool"));
  sim_->SetPoolPages(200);
  sim_->Start();
  ExpectExactCompletion(stream);
}

TEST_F(ClusterTest, ALeavingRankServesWhileItsSuccessorLoads) {
  StartCluster({}, "aaa");
  sim_->world().load_time = absl::Seconds(5);
  const SimulatedStream& stream = SubmitAndAwaitToken(2000);
  SimulatedProcess& leaver = Rank(0);
  Simulator::Terminate(leaver);
  while (leaver.alive) {
    sim_->AdvanceTime();
    ASSERT_LT(Now() - stream.last_token, absl::Milliseconds(500));
  }
  EXPECT_FALSE(stream.end);
  ExpectExactCompletion(stream);
  EXPECT_TRUE(sim_->faults().empty());
}

TEST_F(ClusterTest, WithNoSuccessorALeavingRankFinishesItsStreamsFirst) {
  StartCluster({}, "aa");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  SimulatedProcess& leaver = Rank(0);
  Simulator::Terminate(leaver);
  sim_->RunFor(absl::Milliseconds(100));
  const SimulatedStream& late = Submit();
  ExpectExactCompletion(stream);
  sim_->RunFor(absl::Milliseconds(500));
  EXPECT_FALSE(leaver.alive);
  sim_->Start();
  ExpectExactCompletion(late);
}

TEST_F(ClusterTest, AStoppingCoordinatorFinishesWhatItCanAndWorkersKeepTheirWeights) {
  StartCluster({.timeouts = {.shutdown = absl::Seconds(5)}}, "aaaa");
  const SimulatedStream& brief = SubmitAndAwaitToken();
  const SimulatedStream& endless = SubmitAndAwaitToken(2000);
  sim_->cluster().Stop();
  EXPECT_FALSE(Status().ready());
  EXPECT_THAT(*Submit().end, FailsWith("shutting down"));
  ASSERT_TRUE(sim_->RunUntil([&] { return sim_->cluster().stopped(); }));
  ExpectExactCompletion(brief);
  EXPECT_THAT(*endless.end, FailsWith("shutting down"));

  sim_->RestartCoordinator();
  sim_->RunFor(absl::Seconds(2));
  ExpectExactCompletion(Submit());
  int loads = 0;
  for (const SimulatedProcess& process : sim_->processes()) loads += process.worker.loads();
  EXPECT_EQ(loads, 2);
}

TEST_F(ClusterTest, PrioritiesComeFirstAndStarveNoOne) {
  StartCluster({.size = 1, .max_sequences = 2}, "a");
  std::vector<const SimulatedStream*> urgent(6);
  for (auto& stream : urgent) stream = &Submit(10, 20, 0, -1);
  const SimulatedStream& low_priority = Submit(10, 20);
  const absl::Time asked = Now();
  ASSERT_TRUE(sim_->RunUntil([&] {
    for (auto& stream : urgent) stream = stream->end ? &Submit(10, 20, 0, -1) : stream;
    return !low_priority.tokens.empty();
  }));
  EXPECT_GT(Now() - asked, absl::Seconds(30));
  EXPECT_LT(Now() - asked, absl::Seconds(33));
  ExpectExactCompletion(low_priority);
}

TEST_F(ClusterTest, RequestsThatWaitMoveToAGroupWithRoom) {
  StartCluster({.size = 1, .groups = 2, .max_sequences = 2}, "a");
  for (int i = 0; i < 6; ++i) Submit(10, 500);
  sim_->Start();
  sim_->RunFor(absl::Seconds(1));
  EXPECT_EQ(Status().groups(1).running(), 2);
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);
}

TEST(RoutingTest, ConversationsHitAndTheLoadIsEven) {
  for (const Conversations traffic : {Conversations{8, 0}, {8, 1024}, {64, 0}, {64, 1024}}) {
    const RoutingOutcome outcome = SimulateConversations(traffic, 1);
    EXPECT_GT(outcome.of_best_hit_rate, 0.9) << traffic.at_once << ", " << traffic.system_tokens;
    EXPECT_LT(outcome.imbalance, traffic.at_once > 8 ? 1.25 : 2)
        << traffic.at_once << ", " << traffic.system_tokens;
  }
}

}  // namespace
}  // namespace shardwell

// Tests how groups shrink when they lose ranks, and grow when workers return.
#include <vector>

#include "coordinator/simulator/cluster_fixture.h"

namespace shardwell {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

constexpr absl::Duration kGrowDelay = Timeouts().grow_delay;
constexpr int64_t kWeights = FakeMemory::kWeightBytes;
// This gives a rank of size 4 a pool of 80 pages, one of size 3 60, and one of size 2 40.
constexpr FakeMemory kGivenPool{.given_bytes = 20 * FakeMemory::kPageBytes};

using ShrinkTest = ClusterTest;

TEST_F(ShrinkTest, AStreamGoesOnFromTheStoreDownToTheMinimumAndBackUp) {
  StartCluster({.size = 4, .min_size = 2}, "aaaa");
  const SimulatedStream& stream = SubmitAndAwaitToken(2900);
  sim_->RunFor(absl::Milliseconds(200));
  sim_->Kill(Rank(1));
  AwaitSizes({3});
  EXPECT_TRUE(Status().ready());
  EXPECT_EQ(Status().groups(0).full_size(), 4);
  sim_->RunFor(absl::Milliseconds(500));
  Rank(0).frozen = true;
  AwaitSizes({2});
  sim_->RunFor(absl::Milliseconds(500));
  EXPECT_EQ(Status().recoveries(), 2);
  EXPECT_GE(Status().resumed_tokens() - Status().recomputed_tokens(), 2 * kBlockTokens);

  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Seconds(20));
  EXPECT_THAT(ReadySizes(), ElementsAre(0));
  for (int i = 0; i < 3; ++i) sim_->Start();
  AwaitSizes({2});
  AwaitSizes({4});
  EXPECT_FALSE(stream.end);
  ExpectExactCompletion(stream);
  EXPECT_EQ(stream.inexact_tokens, 0);
  EXPECT_EQ(Status().recoveries(), 3);
}

TEST_F(ShrinkTest, ASpareIsTakenFirstAndWithoutTheFlagNothingShrinks) {
  StartCluster({.size = 3, .min_size = 1}, "aaaa");
  sim_->Kill(Rank(0));
  AwaitSizes({3});
  EXPECT_EQ(Rank(1).worker.loads(), 1);
  StartCluster({.size = 3}, "aaa");
  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Minutes(1));
  EXPECT_THAT(ReadySizes(), ElementsAre(0));
}

TEST_F(ShrinkTest, SeveralGroupsShrinkAtOnceAndAgainWhileTheyReload) {
  StartCluster({.size = 4, .groups = 2, .min_size = 2}, "aaaaaaaa");
  for (int i = 0; i < 4; ++i) SubmitAndAwaitToken();
  sim_->Kill(Rank(3, 0));
  sim_->Kill(Rank(0, 1));
  sim_->RunFor(absl::Milliseconds(100));
  sim_->Kill(Rank(1, 1));
  AwaitSizes({3, 2});
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);
}

TEST_F(ShrinkTest, TheSurvivorsOfTwoGroupsFormOneOfTheMinimumSize) {
  StartCluster({.size = 3, .groups = 2, .min_size = 2}, "aaaaaa");
  for (const int group : {0, 1}) {
    sim_->Kill(Rank(2, group));
    sim_->Kill(Rank(1, group));
  }
  sim_->RunFor(absl::Seconds(10));
  EXPECT_THAT(ReadySizes(), UnorderedElementsAre(2, 0));
}

TEST_F(ShrinkTest, ALeavingRankWithNoSuccessorIsLetGoAndIsNoFailure) {
  StartCluster({.size = 3, .min_size = 2}, "aaa");
  const SimulatedStream& stream = SubmitAndAwaitToken(1000);
  Simulator::Terminate(Rank(0));
  AwaitSizes({2});
  EXPECT_EQ(AliveWorkers(), 2);
  EXPECT_FALSE(stream.end);
  ExpectExactCompletion(stream);
  EXPECT_EQ(Status().recoveries(), 0);
  EXPECT_TRUE(sim_->faults().empty());
}

TEST_F(ShrinkTest, WorkersThatAttachSlowlyFormAWholeGroupAndTooFewASmallOneLater) {
  StartCluster({.size = 4, .min_size = 1}, "aaaa", "cpu", absl::Seconds(8));
  EXPECT_THAT(ReadySizes(), ElementsAre(4));
  EXPECT_EQ(Status().groups(0).epoch(), 1);

  sim_->Kill(Rank(0));
  AwaitSizes({3});
  const absl::Time restarted = Now();
  sim_->RestartCoordinator();
  AwaitSizes({3});
  EXPECT_GE(Now() - restarted, kGrowDelay);
  for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(Rank(rank).worker.loads(), 2);
}

TEST_F(ShrinkTest, GpusThatAnEarlierCoordinatorConfinedToTheirHostFormASmallGroup) {
  StartCluster({.size = 4, .min_size = 2}, "aaaa", "gpu");
  sim_->Kill(Rank(0));
  sim_->RestartCoordinator();
  AwaitSizes({3});
  EXPECT_EQ(AliveWorkers(), 3);
}

TEST_F(ShrinkTest, AGroupThatSpannedHostsAndLostAllRanksFormsFromGpusThatAreConfinedToOne) {
  StartCluster({.size = 3, .min_size = 2}, "aaa", "gpu");
  const std::vector<SimulatedProcess*> confined = {&Rank(0), &Rank(1)};
  sim_->Kill(Rank(2));
  for (SimulatedProcess* process : confined) process->frozen = true;
  sim_->RunFor(absl::Seconds(3));
  std::vector<SimulatedProcess*> others;
  for (const char* host : {"b", "c", "d"}) {
    others.push_back(&sim_->Start({.name = host, .device = "gpu"}));
  }
  AwaitSizes({3});
  for (SimulatedProcess* process : others) sim_->Kill(*process);
  for (SimulatedProcess* process : confined) process->frozen = false;
  AwaitSizes({2});
}

TEST_F(ShrinkTest, AGroupThatSpannedHostsStaysOnOneOnceItTakesAGpuThatIsConfinedToIt) {
  StartCluster({.size = 3, .groups = 2, .min_size = 2}, "aab", "gpu");
  sim_->Kill(sim_->processes().back());
  for (int i = 0; i < 3; ++i) sim_->Start({.device = "gpu"});
  AwaitSizes({2, 3});
  for (SimulatedProcess* process : {&Rank(0, 0), &Rank(0, 1), &Rank(1, 1)}) sim_->Kill(*process);
  AwaitSizes({2, 0});
}

TEST_F(ShrinkTest, UsageSaysWhenAnotherSizeChangesTheBits) {
  for (const bool any_size : {false, true}) {
    StartCluster({.size = 3, .min_size = 2, .any_size = any_size}, "aaa", "gpu");
    const SimulatedStream& stream = SubmitAndAwaitToken();
    sim_->Kill(Rank(1));
    ExpectExactCompletion(stream);
    EXPECT_EQ(stream.inexact_tokens, any_size ? 0 : 200);
  }
}

TEST_F(ShrinkTest, AStreamMovesToAGroupWithItsBitsRatherThanToAnIdleSmallOne) {
  StartCluster({.size = 2, .groups = 3, .min_size = 1}, "aaaaaa", "gpu");
  const SimulatedStream& first = SubmitAndAwaitToken(400);
  SubmitAndAwaitToken(400);
  ASSERT_EQ(Status().groups(2).running(), 0);
  sim_->Kill(Rank(0, 2));
  AwaitSizes({2, 2, 1});
  sim_->Kill(Rank(0, 0));
  ExpectExactCompletion(first);
  EXPECT_EQ(first.inexact_tokens, 0);
}

TEST_F(ShrinkTest, AGroupGoesNoSmallerThanItsMemoryAllowsAndSaysWhy) {
  const FakeHost gpu{.device = "gpu", .memory = kWeights / 3 + kGivenPool.given_bytes};
  StartCluster({.size = 4, .min_size = 1, .memory = kGivenPool}, std::vector(4, gpu));
  sim_->Kill(Rank(0));
  AwaitSizes({3});
  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Seconds(10));
  EXPECT_THAT(Status().groups(0).last_failure(),
              HasSubstr("cannot shrink: at size 1 a rank takes"));
  EXPECT_EQ(Rank(1).worker.loads(), 2);
  sim_->Start(gpu);
  AwaitSizes({3});
}

TEST_F(ShrinkTest, CpuRanksShareTheirHostsMemory) {
  // Host a has room for its three ranks of size 4, but not for three of size 3.
  FakeHost a{.host_memory = 3 * (kWeights / 4 + kGivenPool.given_bytes) + 10'000};
  StartCluster({.size = 4, .min_size = 2, .memory = kGivenPool}, {a, a, a, {.name = "b"}});
  sim_->Kill(sim_->processes().back());
  AwaitSizes({2});
  EXPECT_EQ(std::ranges::count_if(sim_->processes(),
                                  [](const SimulatedProcess& process) {
                                    return process.alive && process.worker.holds_slice();
                                  }),
            2);
}

TEST_F(ShrinkTest, ALoadThatRunsOutOfMemoryCostsNoWorkerAndTheGroupWaits) {
  const FakeHost gpu{.device = "gpu", .memory = kWeights + kGivenPool.given_bytes};
  StartCluster({.size = 4, .min_size = 1, .memory = kGivenPool}, std::vector(4, gpu));
  for (SimulatedProcess& process : sim_->processes())
    process.worker.stolen_memory = kWeights * 3 / 4;
  const SimulatedStream& stream = SubmitAndAwaitToken();
  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Seconds(20));
  EXPECT_EQ(AliveWorkers(), 3);
  EXPECT_THAT(Status().groups(0).last_failure(), HasSubstr("out of memory"));
  sim_->Start(gpu);
  ExpectExactCompletion(stream);
  EXPECT_THAT(ReadySizes(), ElementsAre(4));
}

TEST_F(ShrinkTest, AGroupThatCannotJoinAtAnySmallerSizeIsWholeAgainWhenAWorkerReturns) {
  StartCluster({.size = 4, .min_size = 2}, "aaaa");
  const SimulatedStream& stream = SubmitAndAwaitToken();
  for (SimulatedProcess& process : sim_->processes()) process.worker.joins_from_size = 4;
  sim_->Kill(Rank(0));
  sim_->RunFor(absl::Seconds(20));
  sim_->Start().worker.joins_from_size = 4;
  ExpectExactCompletion(stream);
  EXPECT_THAT(ReadySizes(), ElementsAre(4));
}

TEST_F(ShrinkTest, AStreamTooLongForTheSmallPoolWaitsForTheGroupToGrow) {
  for (const bool returns : {true, false}) {
    StartCluster({.size = 4, .min_size = 2, .memory = kGivenPool}, "aaaa");
    const SimulatedStream& lengthy = SubmitAndAwaitToken(900);
    const SimulatedStream& brief = SubmitAndAwaitToken(100);
    sim_->Kill(Rank(0));
    ExpectExactCompletion(brief);
    EXPECT_FALSE(lengthy.end);
    if (returns) {
      sim_->Start();
      ExpectExactCompletion(lengthy);
    } else {
      sim_->RunFor(Timeouts().recovery);
      EXPECT_THAT(lengthy.end.value_or(absl::OkStatus()), FailsWith("--recovery-timeout"));
    }
  }
}

class GrowTest : public ClusterTest {
 protected:
  // Starts a worker, and returns how long it takes until the groups are ready at `sizes`.
  absl::Duration TimeToGrow(const std::vector<int>& sizes) {
    const absl::Time start = Now();
    sim_->Start();
    AwaitSizes(sizes);
    return Now() - start;
  }

  // Leaves a group of GPUs with one of its two ranks.
  void StartShrunkGpuGroup() {
    StartCluster({.size = 2, .min_size = 1}, "aa", "gpu");
    sim_->Kill(Rank(0));
    AwaitSizes({1});
  }

  // Starts a GPU that begins a self-check while it preloads, and never ends it.
  SimulatedProcess& StartNewcomerThatHangsInACheck() {
    SimulatedProcess& newcomer = sim_->Start({.device = "gpu"});
    newcomer.worker.stuck = true;
    EXPECT_TRUE(sim_->RunUntil(
        [&] { return Status().spares_size() == 1 && Status().spares(0).state() == "loading"; }));
    rank::FeatureCheck& check = *newcomer.worker.outbox.emplace_back().mutable_feature_check();
    check.set_feature("graphs");
    check.set_state(rank::FeatureCheck::STARTED);
    sim_->RunFor(absl::Milliseconds(100));
    return newcomer;
  }
};

TEST_F(GrowTest, TheGroupServesUntilItsNewcomerHasLoadedAndAPlannedPauseFailsNoRequest) {
  StartCluster({.size = 2, .min_size = 1, .timeouts = {.recovery = absl::Seconds(2)}}, "aa");
  sim_->Kill(Rank(0));
  AwaitSizes({1});
  sim_->world().load_time = absl::Seconds(10);
  const SimulatedProcess& newcomer = sim_->Start();
  const SimulatedStream& stream = SubmitAndAwaitToken(2900);
  ASSERT_TRUE(sim_->RunUntil([&] { return !Status().ready(); }));
  EXPECT_EQ(newcomer.worker.loads(), 1);
  EXPECT_FALSE(stream.end);
  sim_->RunFor(absl::Seconds(5));
  ExpectExactCompletion(Submit());
  ExpectExactCompletion(stream);
  EXPECT_EQ(newcomer.worker.loads(), 1);
  EXPECT_EQ(Status().recoveries(), 1);
  EXPECT_EQ(sim_->faults().size(), 1);
}

TEST_F(GrowTest, AWorkerThatKeepsCrashingIsNeverTaken) {
  StartCluster({.size = 2, .min_size = 1}, "aa");
  sim_->Kill(Rank(0));
  for (int i = 0; i < 5; ++i) {
    SimulatedProcess& worker = sim_->Start();
    sim_->RunFor(kGrowDelay - absl::Seconds(1));
    sim_->Kill(worker);
  }
  EXPECT_EQ(Status().groups(0).epoch(), 2);
}

TEST_F(GrowTest, TheDelayDoublesWithEachQuickLossAndIsResetOnceTheGroupHolds) {
  StartCluster({.size = 2, .min_size = 1}, "aa");
  for (const int delays : {1, 2, 4, 1}) {
    if (delays == 1) sim_->RunFor(11 * kGrowDelay);
    sim_->Kill(Rank(1));
    AwaitSizes({1});
    EXPECT_EQ(TimeToGrow({2}) / kGrowDelay, delays);
  }
}

TEST_F(GrowTest, WorkersThatReturnSecondsApartCostOneReload) {
  StartCluster({.size = 4, .min_size = 2}, "aaaa");
  sim_->Kill(Rank(0));
  sim_->Kill(Rank(0));
  AwaitSizes({2});
  const int64_t epoch = Status().groups(0).epoch();
  sim_->Start();
  sim_->RunFor(absl::Seconds(5));
  TimeToGrow({4});
  EXPECT_EQ(Status().groups(0).epoch(), epoch + 1);
}

TEST_F(GrowTest, ASpareThatIsLoadingForAGrowthGoesToARealVacancy) {
  StartCluster({.size = 2, .groups = 2, .min_size = 1}, "aaaa");
  sim_->Kill(Rank(0, 0));
  AwaitSizes({1, 2});
  SimulatedProcess& spare = sim_->Start();
  ASSERT_TRUE(sim_->RunUntil(
      [&] { return Status().spares_size() == 1 && Status().spares(0).state() == "loading"; }));
  sim_->Kill(Rank(0, 1));
  EXPECT_EQ(sim_->Holder(1, 0), &spare);
  AwaitSizes({1, 2});
}

TEST_F(GrowTest, GroupsGrowInTurnSoThatOneAlwaysServes) {
  StartCluster({.size = 2, .groups = 2, .min_size = 1}, "aaaa");
  for (const int group : {0, 1}) sim_->Kill(Rank(0, group));
  AwaitSizes({1, 1});
  for (int i = 0; i < 2; ++i) sim_->Start();
  ASSERT_TRUE(
      sim_->RunUntil([&] { return !Status().ready() || ReadySizes() == std::vector{2, 2}; }));
  EXPECT_TRUE(Status().ready());
}

TEST_F(GrowTest, GpusThatSpannedHostsDoSoAgainAndOthersDoNot) {
  for (const bool spanned : {true, false}) {
    StartCluster({.size = 3, .min_size = 2}, spanned ? "aab" : "aaa", "gpu");
    sim_->Kill(sim_->processes().back());
    AwaitSizes({2});
    sim_->Start({.name = "b", .device = "gpu"});
    sim_->RunFor(2 * kGrowDelay);
    EXPECT_THAT(Hosts(), ElementsAre(spanned ? "aab" : "aa"));
  }
}

TEST_F(GrowTest, AGpuThatBeganAloneTakesOneOfAnotherHost) {
  StartCluster({.size = 2, .min_size = 1}, "a", "gpu");
  AwaitSizes({1});
  sim_->Start({.name = "b", .device = "gpu"});
  AwaitSizes({2});
}

TEST_F(GrowTest, CpuRanksGoBackToASizeThatHasRunThoughTheirFullPoolsWouldNotFit) {
  const FakeHost host{.host_memory = kWeights + 4 * kGivenPool.given_bytes - 1};
  StartCluster({.size = 4, .min_size = 2, .memory = kGivenPool}, std::vector(4, host));
  sim_->Kill(Rank(0));
  AwaitSizes({3});
  sim_->Start(host);
  AwaitSizes({4});
}

TEST_F(GrowTest, AGpuWithoutRoomDisturbsNoGroupAndTheStatusSaysSo) {
  for (const bool foreseen : {true, false}) {
    FakeHost gpu{.device = "gpu", .memory = kWeights + kGivenPool.given_bytes};
    StartCluster({.size = 2, .min_size = 1, .memory = kGivenPool}, {gpu, gpu});
    sim_->Kill(Rank(0));
    AwaitSizes({1});
    if (foreseen) gpu.memory -= kWeights;
    sim_->Start(gpu).worker.stolen_memory = foreseen ? 0 : kWeights;
    sim_->RunFor(3 * kGrowDelay);
    EXPECT_EQ(Status().groups(0).epoch(), 2);
    EXPECT_THAT(ReadySizes(), ElementsAre(1));
    EXPECT_EQ(sim_->faults().size(), foreseen ? 1 : 2);
    EXPECT_THAT(Status().groups(0).last_failure(), HasSubstr("the group cannot grow: "));
  }
}

TEST_F(GrowTest, AFeatureInWhoseCheckANewcomerHangsIsSwitchedOff) {
  StartShrunkGpuGroup();
  const SimulatedProcess& newcomer = StartNewcomerThatHangsInACheck();
  sim_->RunFor(absl::Seconds(4));
  EXPECT_THAT(newcomer.dismissal, HasSubstr("stuck in its self-check"));
  EXPECT_EQ(Rank(0).worker.last_seat().disabled_gpu_features(), "graphs");
}

TEST_F(GrowTest, AFeatureInWhoseCheckNewcomersDieTwiceIsSwitchedOff) {
  StartShrunkGpuGroup();
  for (const char* disabled : {"", "graphs"}) {
    sim_->Kill(StartNewcomerThatHangsInACheck());
    sim_->RunFor(absl::Seconds(1));
    EXPECT_EQ(Rank(0).worker.last_seat().disabled_gpu_features(), disabled);
  }
}

TEST_F(GrowTest, AGroupThatCannotReachItsNewcomerShrinksAgainAndDropsNoRequest) {
  StartCluster({.size = 3, .min_size = 2, .timeouts = {}}, "abc");
  sim_->Kill(Rank(0));
  AwaitSizes({2});
  sim_->Start({.name = "d"}).worker.isolated = true;
  ASSERT_TRUE(sim_->RunUntil([&] { return !Status().ready(); }));
  ExpectExactCompletion(Submit());
  EXPECT_EQ(Status().spares(0).host(), "d");
}

}  // namespace
}  // namespace shardwell

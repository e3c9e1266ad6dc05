// Tests how a running cluster is resized, and when it refuses to be.
#include <optional>
#include <string>
#include <vector>

#include "coordinator/simulator/cluster_fixture.h"

namespace shardwell {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kWeights = FakeMemory::kWeightBytes;
// This gives a rank of size 4 a pool of 80 pages, and one of size 2 a pool of 40.
constexpr FakeMemory kGivenPool{.given_bytes = 20 * FakeMemory::kPageBytes};

class ResizeTest : public ClusterTest {
 protected:
  absl::Status Resize(std::optional<int> ranks, std::optional<int> groups) {
    return sim_->cluster().Resize(ranks, groups);
  }

  void ExpectRefusal(int ranks, int groups, const std::string& cause) {
    const std::string before = Status().DebugString();
    EXPECT_THAT(Resize(ranks, groups), FailsWith(cause));
    EXPECT_EQ(Status().DebugString(), before);
  }

  // Runs a resize to its end, and returns whether some group accepted requests throughout.
  bool ServesThroughout(int ranks, int groups) {
    EXPECT_OK(Resize(ranks, groups));
    bool serves = true;
    EXPECT_TRUE(sim_->RunUntil([&] {
      serves &= sim_->cluster().ready();
      return !Status().resizing();
    }));
    EXPECT_EQ(ReadySizes(), std::vector(groups, ranks));
    return serves;
  }

  int SlicesHeld() {
    return static_cast<int>(std::ranges::count_if(
        sim_->processes(), [](const auto& process) { return process.worker.holds_slice(); }));
  }
};

TEST_F(ResizeTest, FourWorkersTakeEveryShapeUnderStreamsWithNoRecoveryTimeout) {
  StartCluster({.size = 4, .timeouts = {.recovery = absl::ZeroDuration()}, .pages = 400}, "aaaa");
  for (int i = 0; i < 3; ++i) SubmitAndAwaitToken(1000);
  for (const auto [ranks, groups] : {Sizes{2, 2}, {4, 1}, {1, 4}, {3, 1}, {1, 1}, {2, 2}, {4, 1}}) {
    ServesThroughout(ranks, groups);
    EXPECT_EQ(Status().tensor_parallel_size(), ranks);
    EXPECT_EQ(Status().data_parallel_size(), groups);
    sim_->RunFor(absl::Milliseconds(300));
    EXPECT_EQ(SlicesHeld(), ranks * groups);
  }
  for (const SimulatedStream& stream : sim_->streams()) EXPECT_FALSE(stream.end);
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);
  EXPECT_EQ(Status().recoveries(), 0);
  EXPECT_EQ(Status().generated_tokens(), 3000);
  EXPECT_TRUE(sim_->faults().empty());
}

TEST_F(ResizeTest, SomeGroupServesThroughoutWheneverTheWorkersAllow) {
  StartCluster({.size = 2, .groups = 3}, "aaaaaa");
  for (const auto [ranks, groups] : {Sizes{3, 2}, {1, 6}, {2, 3}, {4, 1}, {2, 2}, {2, 1}, {3, 2}}) {
    EXPECT_TRUE(ServesThroughout(ranks, groups)) << ranks << " x " << groups;
  }
}

TEST_F(ResizeTest, AnAbsentSizeStaysAndGroupsThatKeepTheirSizeAreLeftAlone) {
  StartCluster({.size = 2}, "aaaaaa");
  EXPECT_OK(Resize(std::nullopt, 3));
  AwaitSizes({2, 2, 2});
  EXPECT_OK(Resize(std::nullopt, 2));
  AwaitSizes({2, 2});
  EXPECT_EQ(Status().groups(0).epoch(), 1);
  EXPECT_OK(Resize(3, std::nullopt));
  AwaitSizes({3, 3});
}

TEST_F(ResizeTest, ARemovedGroupKeepsItsCounters) {
  StartCluster({.size = 1, .groups = 2}, "aaa");
  for (int i = 0; i < 2; ++i) SubmitAndAwaitToken();
  sim_->Kill(Rank(0, 1));
  AwaitSizes({1, 1});
  const v1::ServerStatus before = Status();
  ASSERT_GT(before.groups(1).prompt_tokens(), 0);
  ServesThroughout(2, 1);
  EXPECT_EQ(Status().prompt_tokens(), before.prompt_tokens());
  EXPECT_EQ(Status().recoveries(), 1);
  ServesThroughout(1, 2);
  EXPECT_GE(Status().groups(1).steps(), before.groups(1).steps());
}

TEST_F(ResizeTest, ARefusalNamesItsCauseAndChangesNothing) {
  StartCluster({.size = 2, .groups = 2, .min_size = 2}, "aab");
  sim_->Start({.name = "b"});
  AwaitSizes({2, 2});
  sim_->Start({.build = "2"});
  sim_->RunFor(absl::Seconds(1));
  ExpectRefusal(0, 1, "at least 1");
  ExpectRefusal(2, -1, "at least 1");
  ExpectRefusal(kMaxFakeSize + 1, 1, "too few heads");
  ExpectRefusal(1, 1, "below the server's --min-tensor-parallel-size 2");
  ExpectRefusal(3, 2, "needs 6 workers, and the cluster has 5");
  ExpectRefusal(2, 1 << 30, "needs 2147483648 workers");
  ExpectRefusal(5, 1, "no 5 have the same kind of device, the same build");
  EXPECT_OK(Resize(4, 1));
  ExpectRefusal(3, 1, "is under way");
  EXPECT_OK(Resize(4, 1));
  AwaitSizes({4});
  sim_->cluster().Drain();
  ExpectRefusal(2, 2, "shutting down");
  StartCluster({.size = 2}, "a");
  ExpectRefusal(1, 1, "still starting");
}

TEST_F(ResizeTest, GpusThatAreConfinedToTheirHostsFormNoGroupAcrossThem) {
  StartCluster({.size = 2, .groups = 2}, "aabb", "gpu");
  ExpectRefusal(4, 1, "--allow-remote-spares");
  StartCluster({.size = 2, .groups = 2, .single_host_groups = true}, "aabb");
  ExpectRefusal(4, 1, "--single-host-groups");
  StartCluster({.size = 4}, "abab", "gpu");
  ServesThroughout(2, 2);
  EXPECT_THAT(Hosts(), testing::UnorderedElementsAre("aa", "bb"));
  ServesThroughout(4, 1);
}

TEST_F(ResizeTest, ItIsRefusedIfTheMemoryDoesNotSuffice) {
  const FakeHost gpu{.device = "gpu", .memory = kWeights / 2 + kGivenPool.given_bytes - 1};
  StartCluster({.size = 4, .memory = kGivenPool}, std::vector(4, gpu));
  ExpectRefusal(2, 2, "leaves no room for a pool of 23.44 KiB (--kv-cache-memory-bytes)");

  StartCluster({.size = 4, .memory = FakeMemory{}}, std::vector(4, gpu));
  ExpectRefusal(2, 2, "would hold 624 tokens, and must hold 2048");

  const FakeHost cpu{.host_memory = 2 * kWeights};
  StartCluster({.size = 4, .memory = kGivenPool}, std::vector(4, cpu));
  ExpectRefusal(2, 2, "memory allows 1 of the 2 groups");
  ServesThroughout(2, 1);
}

TEST_F(ResizeTest, ALoadThatRunsOutOfMemoryTakesEveryGroupBackAndCostsNoWorkerOrStream) {
  const FakeHost gpu{.device = "gpu", .memory = kWeights + kGivenPool.given_bytes};
  StartCluster({.size = 3, .groups = 2, .memory = kGivenPool}, std::vector(6, gpu));
  for (int i = 0; i < 2; ++i) SubmitAndAwaitToken(400);
  FakeWorker& crowded = Rank(0, 1).worker;
  crowded.stolen_memory = kWeights * 2 / 3;
  EXPECT_OK(Resize(2, 3));
  AwaitSizes({3, 3});
  EXPECT_THAT(Status().resize_failure(), HasSubstr("cannot load a rank of size 2: out of memory"));
  EXPECT_EQ(Status().tensor_parallel_size(), 3);
  EXPECT_EQ(AliveWorkers(), 6);
  EXPECT_EQ(Status().recoveries(), 0);
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);

  crowded.stolen_memory = 0;
  ServesThroughout(2, 3);
  EXPECT_EQ(Status().resize_failure(), "");
}

TEST_F(ResizeTest, ANewGroupThatRunsOutOfMemoryCostsNoWorkerEither) {
  StartCluster({.size = 1, .memory = kGivenPool}, "aa");
  sim_->processes().back().worker.stolen_memory = FakeHost().memory;
  EXPECT_OK(Resize(1, 2));
  AwaitSizes({1});
  EXPECT_THAT(Status().resize_failure(), HasSubstr("out of memory"));
  EXPECT_EQ(AliveWorkers(), 2);
}

TEST_F(ResizeTest, NoStreamIsLeftWithoutAPoolThatHoldsIt) {
  StartCluster({.size = 4, .groups = 2, .memory = kGivenPool}, "aaaaaaaa");
  const SimulatedStream& first = SubmitAndAwaitToken(500);
  ExpectRefusal(2, 2, "may take 699 tokens, and the new KV pool holds 640");
  ExpectExactCompletion(first);
  // One that arrives during the resize is waited for.
  EXPECT_OK(Resize(2, 2));
  ExpectExactCompletion(Submit(200, 500));
  AwaitSizes({2, 2});
}

TEST_F(ResizeTest, ARequestThatOnlyTheNewPoolsHoldWaitsUntilTheyAreThereToStay) {
  for (const bool fails : {false, true}) {
    StartCluster({.size = 2, .groups = 2, .memory = kGivenPool}, "aaaaaaaa");
    if (fails) sim_->processes().back().worker.stolen_memory = FakeHost().memory;
    EXPECT_OK(Resize(4, 2));
    ASSERT_TRUE(sim_->RunUntil([&] { return ReadySizes()[0] == 4; }));
    const SimulatedStream& stream = Submit(200, 700);
    ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
    EXPECT_EQ(stream.tokens.size(), fails ? 0 : 700);
  }
}

TEST_F(ResizeTest, ASpareThatReturnsWithASliceOfTheOldSizeFreesIt) {
  StartCluster({.size = 2}, "aaa");
  SimulatedProcess& sleeper = Rank(0);
  sleeper.frozen = true;
  sim_->RunFor(absl::Seconds(3));
  ServesThroughout(1, 1);
  sleeper.frozen = false;
  sim_->RunFor(absl::Seconds(1));
  EXPECT_EQ(SlicesHeld(), 1);
}

TEST_F(ResizeTest, ItGoesBackIfThePoolTurnsOutTooSmallForAnOpenStream) {
  const FakeHost gpu{.device = "gpu", .memory = kWeights + 200 * FakeMemory::kPageBytes};
  StartCluster({.size = 2, .memory = FakeMemory{}}, {gpu, gpu});
  for (SimulatedProcess& process : sim_->processes()) {
    process.worker.stolen_memory = 190 * FakeMemory::kPageBytes;
  }
  const SimulatedStream& stream = SubmitAndAwaitToken();
  EXPECT_OK(Resize(1, 1));
  ExpectExactCompletion(stream);
  EXPECT_THAT(ReadySizes(), ElementsAre(2));
  EXPECT_THAT(Status().resize_failure(), HasSubstr("the new KV pool holds 160"));
}

TEST_F(ResizeTest, ALostWorkerIsWaitedForAndThenTheResizeGoesBack) {
  for (const bool returns : {true, false}) {
    StartCluster({.size = 2}, "aaaa");
    const SimulatedStream& stream = SubmitAndAwaitToken(400);
    EXPECT_OK(Resize(4, 1));
    ASSERT_TRUE(sim_->RunUntil([&] { return Status().groups(0).size() == 4; }));
    sim_->Kill(Rank(3));
    sim_->RunFor(absl::Seconds(20));
    if (returns) sim_->Start();
    AwaitSizes({returns ? 4 : 2});
    EXPECT_EQ(Status().resize_failure().empty(), returns);
    ExpectExactCompletion(stream);
  }
}

TEST_F(ResizeTest, NoStreamIsDroppedWhileItWaitsForALostWorker) {
  StartCluster({.size = 2, .timeouts = {.recovery = absl::Seconds(2)}}, "aaaa");
  const SimulatedStream& stream = SubmitAndAwaitToken(400);
  EXPECT_OK(Resize(4, 1));
  ASSERT_TRUE(sim_->RunUntil([&] { return Status().groups(0).size() == 4; }));
  sim_->Kill(Rank(3));
  ExpectExactCompletion(stream);
}

TEST_F(ResizeTest, AGroupThatLacksWorkersToGoBackTakesItsOldSizeWhenTheyReturn) {
  StartCluster({.size = 4}, "aaaa");
  for (SimulatedProcess& process : sim_->processes()) process.worker.joins_from_size = 4;
  EXPECT_OK(Resize(2, 1));
  sim_->Kill(sim_->processes().back());
  ASSERT_TRUE(sim_->RunUntil([&] { return !Status().resizing(); }));
  EXPECT_THAT(Status().resize_failure(), HasSubstr("cannot start"));
  sim_->Start().worker.joins_from_size = 4;
  AwaitSizes({4});
}

TEST_F(ResizeTest, AGroupThatIsLeftServingBelowItsOldSizeGrowsStraightBackToIt) {
  StartCluster({.size = 4}, "aaaa");
  EXPECT_OK(Resize(2, 2));
  ASSERT_TRUE(sim_->RunUntil(
      [&] { return Status().groups_size() == 2 && Status().groups(1).ranks_size() == 2; }));
  sim_->Kill(Rank(0, 1));
  AwaitSizes({2});
  EXPECT_EQ(Status().groups(0).full_size(), 4);
  sim_->RunFor(3 * Timeouts().grow_delay);
  EXPECT_THAT(ReadySizes(), ElementsAre(2));
  sim_->Start();
  AwaitSizes({4});
}

TEST_F(ResizeTest, RanksThatCannotJoinTakeItBackWithTheDefaultTimeouts) {
  StartCluster({.size = 1, .timeouts = {}}, "ab");
  sim_->processes().back().worker.isolated = true;
  const SimulatedStream& stream = SubmitAndAwaitToken(400);
  EXPECT_OK(Resize(2, 1));
  ExpectExactCompletion(stream);
  AwaitSizes({1});
  EXPECT_THAT(Status().resize_failure(), HasSubstr("group 0 cannot start: joining the ranks"));
}

TEST_F(ResizeTest, AGroupThatHasShrunkTakesItsPresentSizeAsItsFullSizeWithNoPause) {
  StartCluster({.size = 3, .min_size = 2}, "aaa");
  sim_->Kill(Rank(0));
  AwaitSizes({2});
  EXPECT_TRUE(ServesThroughout(2, 1));
  EXPECT_EQ(Status().groups(0).full_size(), 2);
}

}  // namespace
}  // namespace shardwell

// Tests blocks from other groups, prefill groups and autoscaling, one rule at a time.
#include <algorithm>

#include "coordinator/simulator/cluster_fixture.h"

namespace shardwell {
namespace {

using testing::ElementsAre;

// Groups of one rank that share their host tiers, and have no store.
constexpr Simulator::Options Fleet(int groups, PrefillOptions prefill = {}) {
  return {.size = 1, .groups = groups, .use_store = false, .host_blocks = 100, .prefill = prefill};
}

class FleetTest : public ClusterTest {
 protected:
  const Group& GroupAt(int index) { return sim_->cluster().groups()[index]; }

  void AwaitPrefill() {
    ASSERT_TRUE(sim_->RunUntil([this] { return GroupAt(0).scheduler().num_running() > 0; }));
  }
};

TEST_F(FleetTest, ALongPromptIsComputedByThePrefillGroupAndAShortOneIsNot) {
  StartCluster(Fleet(2, {.groups = 1, .ranks = 3, .min_tokens = 512}), "aaaa");
  EXPECT_THAT(ReadySizes(), ElementsAre(3, 1));
  ExpectExactCompletion(Submit(511, 10));
  EXPECT_EQ(GroupAt(0).counters().prompt_tokens, 0);

  const SimulatedStream& stream = Submit(1100, 10);
  ExpectExactCompletion(stream);
  EXPECT_EQ(stream.cached_tokens, 0);
  EXPECT_THAT(stream.phases,
              ElementsAre(Phase::kQueued, Phase::kRestore, Phase::kQueued, Phase::kPrefill,
                          Phase::kHandOff, Phase::kPrefill, Phase::kDecode));
  const v1::ServerStatus status = Status();
  EXPECT_EQ(status.handed_off_tokens(), 1024);
  EXPECT_EQ(status.prompt_tokens(), 511 + 1100);
  EXPECT_EQ(status.generated_tokens(), 20);
  EXPECT_EQ(status.host_hit_tokens() + status.peer_hit_tokens() + status.radix_hit_tokens(), 0);

  // The prompt is cached now, so it is no longer long.
  const int64_t prefilled = GroupAt(0).counters().prompt_tokens;
  ExpectExactCompletion(*sim_->Submit(stream.spec)[0]);
  EXPECT_EQ(GroupAt(0).counters().prompt_tokens, prefilled);
}

TEST_F(FleetTest, BlocksMoveWhileLaterChunksAreComputed) {
  StartCluster(Fleet(2, {.groups = 1}), "aa");
  const SimulatedStream& stream = Submit(3000, 10);
  ASSERT_TRUE(sim_->RunUntil([&] { return stream.phases.back() == Phase::kHandOff; }));
  EXPECT_GE(Rank(0, /*group=*/1).worker.host_blocks(), 3000 / kBlockTokens / 2);
  ExpectExactCompletion(stream);
}

TEST_F(FleetTest, WindowsAndSnapshotsAreHandedOffToo) {
  for (const auto& [window, states] : {std::pair(40, 0), std::pair(0, 8)}) {
    for (const int length : {1024, 1025, 1151}) {
      Simulator::Options options = Fleet(2, {.groups = 1});
      options.window = window;
      options.states = states;
      StartCluster(options, "aa");
      const SimulatedStream& stream = Submit(length, 10);
      ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
      EXPECT_EQ(stream.tokens, ExpectedOutput(stream.spec, window));
      // A sequence computes its last token, and a state can go on only from the edge of a block.
      const int usable = length > 1024 ? 1024 : (states > 0 ? 1024 - kBlockTokens : 1023);
      EXPECT_EQ(Status().handed_off_tokens(), usable) << window << " " << length;
    }
  }
}

TEST_F(FleetTest, TheStreamGoesOnIfEitherSideDiesInAHandOff) {
  for (const int victim : {0, 1}) {
    StartCluster(Fleet(2, {.groups = 1}), "aa");
    const SimulatedStream& stream = Submit(3000, 10);
    ASSERT_TRUE(sim_->RunUntil([&] { return Rank(0, /*group=*/1).worker.host_blocks() >= 4; }));
    sim_->Kill(Rank(0, victim));
    ExpectExactCompletion(stream);
  }
}

TEST_F(FleetTest, CancellingTheFirstChoiceLeavesTheOthersTheirHandOff) {
  StartCluster(Fleet(2, {.groups = 1}), "aa");
  const auto streams = sim_->Submit({.tokens = sim_->RandomPrompt(2000), .max_length = 2010}, 3);
  AwaitPrefill();
  sim_->Cancel(*streams[0]);
  ExpectExactCompletion(*streams[1]);
  ExpectExactCompletion(*streams[2]);
  EXPECT_EQ(Status().handed_off_tokens(), 1920);

  SimulatedStream& alone = Submit(3000, 10);
  AwaitPrefill();
  sim_->Cancel(alone);
  EXPECT_EQ(GroupAt(0).open_sequences(), 0);
}

TEST_F(FleetTest, APrefillGroupRunsNoFurtherAheadOfAFullDecoderThanItsHostTierHolds) {
  Simulator::Options options = Fleet(2, {.groups = 1});
  options.max_sequences = 1;
  options.host_blocks = 20;
  StartCluster(options, "aa");
  Submit(10, 1000);
  std::vector<const SimulatedStream*> streams(8);
  for (auto& stream : streams) stream = &Submit(1030, 10);
  sim_->RunFor(absl::Seconds(5));
  EXPECT_EQ(Status().unplaced(), 6);
  for (const SimulatedStream* stream : streams) ExpectExactCompletion(*stream);
  EXPECT_EQ(Status().handed_off_tokens(), 8 * 1024);
}

TEST_F(FleetTest, HeldPromptsGoByPriorityThoughOneThatIsStarvedIsPromoted) {
  Simulator::Options options = Fleet(2, {.groups = 1});
  options.max_sequences = 1;
  options.host_blocks = 20;
  StartCluster(options, "aa");
  SimulatedStream& blocker = Submit(10, 3000, /*seed=*/0, /*priority=*/-1);
  std::vector<const SimulatedStream*> idle(20);
  for (auto& stream : idle) stream = &Submit(1030, 2, /*seed=*/0, /*priority=*/1);
  std::vector<const SimulatedStream*> urgent(8);
  for (auto& stream : urgent) stream = &Submit(1030, 2);
  sim_->RunFor(absl::Seconds(31));
  sim_->Cancel(blocker);
  for (const SimulatedStream* stream : urgent) ExpectExactCompletion(*stream);
  const auto has_ended = [](const SimulatedStream* stream) { return stream->end.has_value(); };
  EXPECT_THAT(std::ranges::count_if(idle, has_ended),
              testing::AllOf(testing::Ge(1), testing::Le(10)));
}

TEST_F(FleetTest, AHybridRequestGoesToTheGroupThatHasBeenFetchingItsBlocks) {
  Simulator::Options options = Fleet(3, {.groups = 1});
  options.states = 8;
  StartCluster(options, "aaa");
  const SimulatedStream& stream = Submit(3000, 10);
  ASSERT_TRUE(sim_->RunUntil([&] { return Rank(0, /*group=*/1).worker.host_blocks() >= 4; }));
  // These leave group 1 the busier.
  SimulatedStream& in_group_2 = Submit(10, 500);
  Submit(10, 500);
  sim_->Cancel(in_group_2);
  ASSERT_GT(GroupAt(1).open_sequences(), GroupAt(2).open_sequences());
  ExpectExactCompletion(stream);
  EXPECT_EQ(GroupAt(1).counters().handed_off_tokens, 2944);
}

TEST_F(FleetTest, AStreamThatHasLostOneRanksShareOfItsKvIsPrefilledAgain) {
  Simulator::Options options = Fleet(3, {.groups = 1, .min_tokens = 512});
  options.size = 2;
  StartCluster(options, "aabbcc");
  const SimulatedStream& stream = Submit(100, 1500);
  ASSERT_TRUE(sim_->RunUntil([&] { return stream.tokens.size() > 1000; }));
  sim_->Kill(Rank(1, GroupAt(1).open_sequences() > 0 ? 1 : 2));
  ExpectExactCompletion(stream);
  EXPECT_EQ(Status().handed_off_tokens(), 1024);
}

TEST_F(FleetTest, EachGpuOfAHostGetsItsShareOfThatHostsMemory) {
  StartCluster(Fleet(3), "aaa", "gpu");
  EXPECT_EQ(Rank(0).worker.last_seat().host_ranks(), 3);
}

TEST_F(FleetTest, NoPromptIsHandedOffBetweenNumericsIdsThatCannotShareBlocks) {
  StartCluster(Fleet(2, {.groups = 1, .ranks = 2}), "aaa", "gpu");
  ExpectExactCompletion(Submit(1000, 10));
  EXPECT_EQ(GroupAt(0).counters().prompt_tokens, 0);
  EXPECT_THAT(sim_->faults(), ElementsAre(testing::HasSubstr("--deterministic=any-size")));
}

TEST_F(FleetTest, AResizeKeepsThePrefillGroupsSizeAndAGroupThatDecodes) {
  StartCluster(Fleet(3, {.groups = 1, .ranks = 2}), "aaaaa");
  EXPECT_THAT(sim_->cluster().Resize(std::nullopt, 1), FailsWith("no group to decode"));
  EXPECT_THAT(sim_->cluster().Resize(4, 2), FailsWith("needs 6 workers"));
  ASSERT_OK(sim_->cluster().Resize(3, 2));
  AwaitSizes({2, 3});
}

TEST_F(FleetTest, AConversationReturnsToTheGroupWhoseHostTierHasIt) {
  Simulator::Options options = Fleet(3);
  options.pages = 80;
  StartCluster(options, "aaa");
  const SimulatedStream& first = Submit(1025, 2);
  ExpectExactCompletion(first);
  // These fill every pool.
  for (int i = 0; i < 4; ++i) ExpectExactCompletion(Submit(1270, 2));
  ExpectExactCompletion(*sim_->Submit(first.spec)[0]);
  EXPECT_EQ(Status().host_hit_tokens(), 1024);
  EXPECT_EQ(Status().peer_hit_tokens(), 0);
}

TEST_F(FleetTest, ABusyGroupsPrefixIsFetchedByAnother) {
  Simulator::Options options = Fleet(2);
  options.max_sequences = 1;
  StartCluster(options, "aa");
  const SimulatedStream& first = Submit(1025, 1000);
  ASSERT_TRUE(sim_->RunUntil([&] { return first.tokens.size() > 10; }));
  ExpectExactCompletion(*sim_->Submit({.tokens = first.spec.tokens, .max_length = 1030})[0]);
  EXPECT_EQ(Status().peer_hit_tokens(), 1024);
}

TEST_F(FleetTest, ADrainedWorkerStaysUntilItsStreamsHaveFetchedTheirBlocks) {
  for (const int states : {0, 8}) {
    Simulator::Options options = Fleet(2);
    options.states = states;
    StartCluster(options, "aa");
    const SimulatedStream& stream = Submit(1000, 1000);
    ASSERT_TRUE(sim_->RunUntil([&] { return stream.tokens.size() > 500; }));
    SimulatedProcess& leaver = Rank(0, GroupAt(0).open_sequences() > 0 ? 0 : 1);
    Simulator::Terminate(leaver);
    ASSERT_TRUE(sim_->RunUntil([&] { return !leaver.alive; }));
    EXPECT_FALSE(stream.end.has_value());
    ExpectExactCompletion(stream);
    EXPECT_GT(Status().resumed_tokens(), 1500);
    EXPECT_LE(Status().recomputed_tokens(), kBlockTokens);
  }
}

TEST_F(FleetTest, TheRanksOfANewSizeFetchFromThoseOfTheOld) {
  StartCluster(Fleet(1), "aaa");
  const SimulatedStream& stream = Submit(1000, 1000);
  ASSERT_TRUE(sim_->RunUntil([&] { return stream.tokens.size() > 100; }));
  ASSERT_OK(sim_->cluster().Resize(3, 1));
  ExpectExactCompletion(stream);
  EXPECT_GT(Status().resumed_tokens(), 1100);
  EXPECT_LE(Status().recomputed_tokens(), kBlockTokens);
}

TEST_F(FleetTest, GroupsFormAndGoAsWorkersDoWithinTheirBounds) {
  StartCluster({.size = 2, .host_blocks = 100, .max_groups = 3, .reserved_spares = 1}, "aabb");
  EXPECT_THAT(ReadySizes(), ElementsAre(2));
  for (const char* host : {"c", "c", "d", "d", "e", "e"}) sim_->Start({.name = host});
  AwaitSizes({2, 2, 2});
  EXPECT_EQ(Status().spares_size(), 4);

  const SimulatedStream& stream = SubmitAndAwaitToken(1000);
  for (SimulatedProcess& process : sim_->processes()) {
    if (process.worker.host().name != "b") Simulator::Terminate(process);
  }
  ASSERT_TRUE(sim_->RunUntil([this] { return AliveWorkers() == 2; }));
  ExpectExactCompletion(stream);
  ASSERT_EQ(Status().groups_size(), 2);
  EXPECT_EQ(Status().groups(0).state(), "removed");

  // The last group is one of the fewest, so it stays, and waits for workers.
  sim_->Kill(Rank(0, /*group=*/1));
  sim_->RunFor(absl::Minutes(2));
  EXPECT_EQ(Status().groups(1).state(), "recovering");
}

TEST_F(FleetTest, ASpareThatWasTakingOverInAGroupThatHasLeftIsASpareAgainAtOnce) {
  StartCluster({.size = 2, .max_groups = 2}, "aabba");
  for (const int rank : {0, 1}) Simulator::Terminate(Rank(rank, /*group=*/1));
  sim_->RunFor(absl::Seconds(3));
  EXPECT_EQ(Status().groups_size(), 1);
  EXPECT_EQ(Status().spares_size(), 1);
}

TEST_F(FleetTest, AGroupThatSpansHostsStaysWithinAPlacementGroup) {
  StartCluster({.size = 2, .max_groups = 2}, {{.name = "a", .placement_group = "0"},
                                              {.name = "b", .placement_group = "1"},
                                              {.name = "c", .placement_group = "0"},
                                              {.name = "d", .placement_group = "1"}});
  EXPECT_THAT(Hosts(), ElementsAre("ac", "bd"));
}

TEST_F(FleetTest, AnExtraGroupWaitsAMinuteForALostRank) {
  StartCluster({.size = 2, .max_groups = 2}, "aabb");
  sim_->Kill(Rank(0, /*group=*/1));
  sim_->RunFor(absl::Seconds(55));
  EXPECT_EQ(Status().groups(1).state(), "recovering");
  sim_->RunFor(absl::Seconds(10));
  EXPECT_EQ(Status().groups_size(), 1);
  EXPECT_EQ(Status().spares_size(), 1);
}

TEST_F(FleetTest, APrefillGroupThatLostItsWorkersTakesThoseOfExtraGroups) {
  Simulator::Options options = Fleet(2, {.groups = 1, .ranks = 2});
  options.max_groups = 4;
  StartCluster(options, "aaaaa");
  AwaitSizes({2, 1, 1, 1});
  for (const int rank : {0, 1}) Simulator::Terminate(Rank(rank));
  AwaitSizes({2, 1});
  EXPECT_EQ(AliveWorkers(), 3);
}

}  // namespace
}  // namespace shardwell

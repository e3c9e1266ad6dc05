// Tests of what the coordinator decides for all the GPUs of a group: which fast paths they use,
// which GEMM kernels, and whether NCCL stays on loopback.
#include <string>
#include <vector>

#include "base/testing/testing.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using testing::UnorderedElementsAre;

class GpuGroupTest : public testing::Test {
 protected:
  void StartCluster(const Simulator::Options& options, std::vector<FakeHost> hosts = {{}, {}}) {
    sim_.emplace(options, 0);
    for (FakeHost& host : hosts) Start(std::move(host));
    AwaitReady();
  }

  void Start(FakeHost host = {}) {
    host.device = "gpu";
    sim_->Start(std::move(host));
  }

  void AwaitReady() {
    sim_->RunFor(absl::Milliseconds(500));
    ASSERT_TRUE(sim_->RunUntil([&] { return sim_->Status().ready(); }));
  }

  const SimulatedStream& SubmitAndAwaitToken() {
    const SimulatedStream& stream =
        *sim_->Submit({.tokens = sim_->RandomPrompt(3), .max_length = 200})[0];
    EXPECT_TRUE(sim_->RunUntil([&] { return !stream.tokens.empty(); }));
    return stream;
  }

  FakeWorker& Rank(int rank) { return sim_->Holder(0, rank)->worker; }

  // Has a rank send a FeatureCheck, and lets it arrive.
  void Report(int rank, rank::FeatureCheck::State state, const char* feature = "graphs") {
    rank::FeatureCheck& check = *Rank(rank).outbox.emplace_back().mutable_feature_check();
    check.set_feature(feature);
    check.set_state(state);
    sim_->RunFor(absl::Milliseconds(100));
  }

  // Returns the names of the group's disabled features.
  std::vector<std::string> Disabled() {
    std::vector<std::string> names;
    const v1::ServerStatus status = sim_->Status();
    for (const auto& entry : status.groups(0).disabled_gpu_features()) {
      names.push_back(entry.name());
    }
    return names;
  }

  std::optional<Simulator> sim_;
};

TEST_F(GpuGroupTest, OneRanksFaultSwitchesAFeatureOffOnAllAndCostsNoTokenAndNoLoad) {
  StartCluster({});
  const SimulatedStream& stream = SubmitAndAwaitToken();
  Report(1, rank::FeatureCheck::FAILED);
  ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
  EXPECT_EQ(stream.tokens, ExpectedOutput(stream.spec));
  EXPECT_EQ(stream.inexact_tokens, 0);
  EXPECT_THAT(Disabled(), ElementsAre("graphs"));
  for (const int rank : {0, 1}) {
    EXPECT_EQ(Rank(rank).last_seat().disabled_gpu_features(), "graphs");
    EXPECT_EQ(Rank(rank).loads(), 1);
  }
}

TEST_F(GpuGroupTest, AStreamIsMarkedInexactIfASwitchChangesItsNumericsId) {
  StartCluster({});
  const SimulatedStream& stream = SubmitAndAwaitToken();
  Report(0, rank::FeatureCheck::FAILED, "cublaslt");
  ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
  EXPECT_EQ(stream.inexact_tokens, 3);
}

TEST_F(GpuGroupTest, AFeatureIsSwitchedOffOnlyIfRanksDieInItsCheckTwiceInARow) {
  const auto die_in_check = [&] {
    Report(0, rank::FeatureCheck::STARTED);
    Report(1, rank::FeatureCheck::STARTED);
    sim_->Kill(*sim_->Holder(0, 1));
    // The survivor sees the same failure.
    Report(0, rank::FeatureCheck::SUSPECT);
    Start();
  };
  StartCluster({});
  for (int round = 0; round < 2; ++round) {
    die_in_check();
    AwaitReady();
    EXPECT_THAT(Disabled(), IsEmpty());
  }
  sim_->world().load_time = absl::Seconds(2);
  die_in_check();
  ASSERT_TRUE(sim_->RunUntil([&] { return sim_->Holder(0, 1) != nullptr; }));
  die_in_check();
  AwaitReady();
  EXPECT_THAT(Disabled(), ElementsAre("graphs"));
}

TEST_F(GpuGroupTest, AHangIsBlamedOnTheCheckThatBeganFirst) {
  StartCluster({});
  const SimulatedProcess& hung = *sim_->Holder(0, 1);
  Report(1, rank::FeatureCheck::STARTED, "nccl-all-reduce");
  Report(0, rank::FeatureCheck::STARTED, "graphs");
  ASSERT_TRUE(sim_->RunUntil([&] { return !hung.alive; }));
  sim_->RunFor(absl::Seconds(1));
  Report(0, rank::FeatureCheck::ENDED, "graphs");
  Start();
  AwaitReady();
  EXPECT_THAT(Disabled(), ElementsAre("nccl-all-reduce"));
}

TEST_F(GpuGroupTest, EveryRankGetsTheLowestRanksChoiceOfEachGemm) {
  StartCluster({}, {{.gemm_choices = {{"router", "x"}, {"wide", "y"}}},
                    {.gemm_choices = {{"router", "z"}, {"narrow", "w"}}}});
  const std::string& lowest = Rank(0).host().gemm_choices.at("router");
  for (const int rank : {0, 1}) {
    EXPECT_THAT(
        Rank(rank).last_join().gemm_choices(),
        UnorderedElementsAre(Pair("router", lowest), Pair("wide", "y"), Pair("narrow", "w")));
  }
}

TEST_F(GpuGroupTest, NcclStaysOnLoopbackOnlyIfNoRankIsOrMayBeOnAnotherHost) {
  StartCluster({});
  EXPECT_TRUE(Rank(1).last_join().one_host());
  StartCluster({.remote_spares = true});
  EXPECT_FALSE(Rank(1).last_join().one_host());
  StartCluster({}, {{.name = "a"}, {.name = "b"}});
  EXPECT_FALSE(Rank(1).last_join().one_host());
}

TEST_F(GpuGroupTest, AJoinThatARankWasNeverSentDoesNotDecideWhetherItMaySpanHosts) {
  sim_.emplace(Simulator::Options{}, 0);
  SimulatedProcess& first = sim_->Start({.name = "a", .device = "gpu"});
  Start({.name = "b"});
  // Rank 0 dies before it has made the unique id, and the group then forms on the other host.
  ASSERT_TRUE(sim_->RunUntil([&] { return sim_->Status().groups(0).epoch() > 0; }));
  first.frozen = true;
  sim_->RunFor(absl::Milliseconds(500));
  sim_->Kill(first);
  Start({.name = "b"});
  AwaitReady();
  Start({.name = "c"});
  Start({.name = "d"});
  sim_->RunFor(absl::Seconds(1));
  EXPECT_THAT(sim_->cluster().Resize(3, 1), FailsWith("may not span hosts"));
}

}  // namespace
}  // namespace shardwell

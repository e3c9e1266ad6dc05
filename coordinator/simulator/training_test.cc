// Tests what a trainer uses, one rule at a time: adapters, pooled sequences, new weights, sleep,
// and the reset of the prefix cache.
#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "coordinator/simulator/cluster_fixture.h"

namespace shardwell {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

class TrainingTest : public ClusterTest {
 protected:
  using Outcome = std::optional<absl::Status>;

  // Returns a callback, and where it will put its argument.
  std::pair<Done, const Outcome*> NewOutcome() {
    Outcome& outcome = outcomes_.emplace_back();
    return {[&outcome](const absl::Status& status) {
              EXPECT_FALSE(outcome.has_value());
              outcome = status;
            },
            &outcome};
  }

  absl::Status Await(const Outcome* outcome) {
    EXPECT_TRUE(sim_->RunUntil([&] { return outcome->has_value(); }));
    return outcome->value_or(absl::UnknownError("it never ended"));
  }

  // Writes a checkpoint to `folder`, and begins to update to it.
  const Outcome* BeginUpdate(const FakeCheckpoint& checkpoint, const std::string& folder = "new") {
    sim_->world().checkpoints[folder] = checkpoint;
    auto [done, outcome] = NewOutcome();
    sim_->cluster().UpdateWeights({.model = folder, .version = std::to_string(checkpoint.weights)},
                                  std::move(done));
    return outcome;
  }

  const Outcome* Begin(void (Cluster::*operation)(Done)) {
    auto [done, outcome] = NewOutcome();
    (sim_->cluster().*operation)(std::move(done));
    return outcome;
  }

  SimulatedStream& SubmitWith(const std::string& adapter, const SequenceTokens& prompt,
                              int output = 20) {
    SequenceSpec spec{.tokens = prompt, .max_length = prompt.size() + output};
    if (!adapter.empty()) SetFakeAdapter(spec, adapter);
    return *sim_->Submit(spec)[0];
  }

  // Waits for the stream to end, and expects exactly the tokens of these weights.
  void ExpectWeights(const SimulatedStream& stream, int weights) {
    ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
    EXPECT_OK(*stream.end);
    EXPECT_EQ(stream.weight_version, std::to_string(weights));
    EXPECT_EQ(stream.tokens, ExpectedOutput(stream.spec, /*window=*/0, weights));
  }

  int CachedTokensOf(const SequenceTokens& prompt, int weights, const std::string& adapter = "") {
    const SimulatedStream& stream = SubmitWith(adapter, prompt);
    ExpectWeights(stream, weights);
    sim_->RunFor(absl::Seconds(1));
    return stream.cached_tokens;
  }

  int LoadedWorkers() {
    return static_cast<int>(std::ranges::count_if(sim_->processes(), [](const auto& process) {
      return process.alive && process.worker.holds_slice();
    }));
  }

  std::deque<Outcome> outcomes_;
};

TEST_F(TrainingTest, AdaptersShareABatchAndGoToTheRankThatReplacesAnother) {
  StartCluster({.adapter_slots = 2}, "aaa");
  const SequenceTokens prompt = sim_->RandomPrompt(200);
  const std::string three_chunks((2 << 20) + 1, 'x');
  const std::vector streams = {&SubmitWith(three_chunks, prompt, 100),
                               &SubmitWith("b", prompt, 100), &SubmitWith("", prompt, 100)};
  ASSERT_TRUE(sim_->RunUntil([&] { return Status().groups(0).running() == 3; }));
  sim_->Kill(Rank(1));
  for (const SimulatedStream* stream : streams) ExpectExactCompletion(*stream);
  EXPECT_NE(streams[0]->tokens, streams[1]->tokens);
  // The rank that survived has not asked for them again.
  EXPECT_EQ(Rank(0).worker.adapter_requests(), 4);
  EXPECT_EQ(Rank(1).worker.adapter_requests(), 4);
}

TEST_F(TrainingTest, APrefixHitsOnlyUnderItsOwnAdapterInEveryTier) {
  StartCluster({.pages = 30, .host_blocks = 20, .adapter_slots = 1}, "aa");
  const SequenceTokens prompt = sim_->RandomPrompt(300);
  for (const char* adapter : {"a", "b", ""}) EXPECT_EQ(CachedTokensOf(prompt, 0, adapter), 0);
  for (const char* adapter : {"a", "b", ""}) EXPECT_GE(CachedTokensOf(prompt, 0, adapter), 256);
  EXPECT_GT(Status().host_hit_tokens(), 0);
}

TEST_F(TrainingTest, ABusyAdapterDoesNotKeepAnotherOutOfItsSlot) {
  StartCluster({.adapter_slots = 1}, "aa");
  SubmitWith("busy", sim_->RandomPrompt(20), 40);
  const SimulatedStream& other = SubmitWith("other", sim_->RandomPrompt(20));
  for (int i = 0; i < 40; ++i) {
    SubmitWith("busy", sim_->RandomPrompt(20), 40);
    sim_->RunFor(absl::Milliseconds(100));
  }
  EXPECT_TRUE(other.end.has_value());
  for (const SimulatedStream& stream : sim_->streams()) ExpectExactCompletion(stream);
}

TEST_F(TrainingTest, TheLeastRecentlyUsedAdapterIsReplaced) {
  StartCluster({.adapter_slots = 2}, "aa");
  for (const char* adapter : {"a", "b", "a", "c", "a"}) {
    ExpectExactCompletion(SubmitWith(adapter, sim_->RandomPrompt(20)));
  }
  EXPECT_EQ(Rank(0).worker.adapter_requests(), 3);
}

TEST_F(TrainingTest, AnAdapterThatOneRankCannotLoadFailsOnlyItsOwnRequests) {
  StartCluster({.adapter_slots = 1}, "aa");
  const SimulatedStream& bad = SubmitWith(kBadAdapter, sim_->RandomPrompt(20));
  ExpectExactCompletion(SubmitWith("good", sim_->RandomPrompt(20)));
  EXPECT_THAT(*bad.end, FailsWith("rank 1 cannot load the adapter: it has other shapes"));
  EXPECT_EQ(Status().groups(0).epoch(), 1);
}

TEST_F(TrainingTest, RequestsGoToTheGroupThatHasTheirAdapter) {
  StartCluster({.size = 1, .groups = 2, .adapter_slots = 1}, "aa");
  for (const char* adapter : {"a", "b", "b", "a", "a", "b"}) {
    ExpectExactCompletion(SubmitWith(adapter, sim_->RandomPrompt(20)));
  }
  EXPECT_EQ(Rank(0, 0).worker.adapter_requests() + Rank(0, 1).worker.adapter_requests(), 2);
}

TEST_F(TrainingTest, OnlyThePoolingOfTheLastTokenUsesTheCache) {
  StartCluster({}, "aa");
  const SequenceTokens prompt = sim_->RandomPrompt(320);
  std::vector<int> cached;
  for (const rank::Pooling pooling : {rank::MEAN, rank::LAST_TOKEN, rank::MEAN}) {
    SequenceSpec spec{.tokens = prompt};
    SetPooling(spec, pooling);
    const SimulatedStream& stream = *sim_->Submit(spec)[0];
    ExpectExactCompletion(stream);
    cached.push_back(stream.cached_tokens);
  }
  EXPECT_THAT(cached, ElementsAre(0, 319, 0));
  EXPECT_EQ(Status().generated_tokens(), 0);
}

TEST_F(TrainingTest, OpenRequestsEndOnTheOldWeightsThroughAFailoverAndLaterOnesWait) {
  StartCluster({}, "aaa");
  const SimulatedStream& before = SubmitAndAwaitToken(/*output=*/300);
  const Outcome* update = BeginUpdate({.weights = 1});
  const SimulatedStream& after = Submit();
  sim_->RunFor(absl::Milliseconds(200));
  sim_->Kill(Rank(0));
  ExpectWeights(before, 0);
  EXPECT_THAT(after.tokens, IsEmpty());
  EXPECT_TRUE(sim_->RunUntil([&] { return update->has_value() || !Status().ready(); }));
  EXPECT_OK(Await(update));
  ExpectWeights(after, 1);
  EXPECT_EQ(Status().weight_version(), "1");
}

TEST_F(TrainingTest, NoBlockOfTheOldWeightsHitsAndLaterWorkersGetTheNewOnes) {
  StartCluster({.groups = 2, .host_blocks = 20}, "aabb");
  const SequenceTokens prompt = sim_->RandomPrompt(300);
  CachedTokensOf(prompt, 0);
  const Outcome* update = BeginUpdate({.weights = 1});
  EXPECT_TRUE(sim_->RunUntil([&] { return update->has_value() || !Status().ready(); }));
  EXPECT_OK(update->value_or(absl::UnknownError("the server stopped being ready")));
  EXPECT_THAT(ReadySizes(), ElementsAre(2, 2));
  EXPECT_EQ(CachedTokensOf(prompt, 1), 0);
  EXPECT_EQ(Status().recoveries(), 0);
  for (SimulatedProcess& process : sim_->processes()) sim_->Kill(process);
  for (int i = 0; i < 2; ++i) sim_->Start({.name = "c"});
  EXPECT_EQ(CachedTokensOf(prompt, 1), 256);
}

TEST_F(TrainingTest, WeightsThatFailTheirCheckAnywhereDisturbNoRank) {
  StartCluster({}, "ab");
  EXPECT_THAT(Await(BeginUpdate({.weights = 1, .fails_check = true})), FailsWith("holds NaN"));
  const Outcome* update = BeginUpdate({.weights = 2, .differs_on = "b"});
  const SimulatedStream& waiting = Submit();
  EXPECT_THAT(Await(update), FailsWith("give every host the same checkpoint"));
  ExpectWeights(waiting, 0);
  EXPECT_EQ(Status().groups(0).epoch(), 1);
}

TEST_F(TrainingTest, TheValuesThatALostWorkerWasToReadAreReadByAnother) {
  StartCluster({}, "aaa");
  SimulatedProcess& spare = sim_->processes().back();
  spare.frozen = true;
  EXPECT_THAT(Await(BeginUpdate({.weights = 1, .fails_check = true})), FailsWith("holds NaN"));
}

TEST_F(TrainingTest, ALoadThatFailsOnOneRankTakesAllGroupsBack) {
  StartCluster({.groups = 2}, "aaaa");
  const Outcome* update = BeginUpdate({.weights = 1, .fails_load = true});
  const SimulatedStream& waiting = Submit();
  EXPECT_THAT(Await(update), FailsWith("did not load, and the old ones stay"));
  ExpectWeights(waiting, 0);
  AwaitSizes({2, 2});
  EXPECT_EQ(AliveWorkers(), 4);
  EXPECT_OK(Await(BeginUpdate({.weights = 2}, "next")));
  ExpectWeights(Submit(), 2);
}

TEST_F(TrainingTest, ARankThatIsLostWhileLoadingIsReplacedWithTheNewWeights) {
  StartCluster({}, "aaa");
  const Outcome* update = BeginUpdate({.weights = 1});
  ASSERT_TRUE(sim_->RunUntil([&] { return LoadedWorkers() == 0; }));
  sim_->Kill(Rank(1));
  EXPECT_OK(Await(update));
  ExpectWeights(Submit(), 1);
}

TEST_F(TrainingTest, AnUpdateMendsAClusterWhoseFilesWereOverwrittenAndWhoseWorkersAreGone) {
  StartCluster({.size = 1}, "a");
  sim_->world().checkpoints[""].weights = 1;
  sim_->Kill(Rank(0));
  const SimulatedProcess& refused = sim_->Start();
  ASSERT_TRUE(sim_->RunUntil([&] { return !refused.alive; }));
  const Outcome* update = BeginUpdate({.weights = 1});
  sim_->Start();
  EXPECT_OK(Await(update));
  ExpectWeights(Submit(), 1);
}

TEST_F(TrainingTest, WeightsAreCheckedEvenIfNoWorkerIsThereAtFirst) {
  for (const bool asleep : {false, true}) {
    StartCluster({.size = 1}, "a");
    if (asleep) {
      EXPECT_OK(Await(Begin(&Cluster::Sleep)));
    }
    sim_->Kill(Rank(0));
    const Outcome* update = BeginUpdate({.weights = 1, .fails_check = true});
    sim_->RunFor(absl::Seconds(5));
    sim_->Start();
    EXPECT_THAT(Await(update), FailsWith("holds NaN"));
    EXPECT_OK(Await(Begin(&Cluster::WakeUp)));
    ExpectWeights(Submit(), 0);
  }
}

TEST_F(TrainingTest, ValuesAreReadAgainOnceAllTheirReadersHaveGone) {
  StartCluster({.size = 1}, "a");
  SubmitAndAwaitToken(/*output=*/300);
  const Outcome* update = BeginUpdate({.weights = 1});
  sim_->RunFor(absl::Milliseconds(200));
  sim_->Kill(Rank(0));
  sim_->world().checkpoints["new"] = {.weights = 2, .fails_check = true};
  sim_->Start();
  EXPECT_THAT(Await(update), FailsWith("holds NaN"));
}

TEST_F(TrainingTest, AnUpdateMendsAClusterWhoseFilesWereDeletedAndWhoseWorkersAreGone) {
  StartCluster({.size = 1}, "a");
  sim_->world().checkpoints[""].deleted = true;
  sim_->Kill(Rank(0));
  const Outcome* update = BeginUpdate({.weights = 1});
  const SimulatedProcess& refused = sim_->Start();
  ASSERT_TRUE(sim_->RunUntil([&] { return !refused.alive; }));
  sim_->Start();
  EXPECT_OK(Await(update));
  ExpectWeights(Submit(), 1);
}

TEST_F(TrainingTest, AStreamThatCanNeverGoOnDoesNotHoldUpAnUpdate) {
  for (const int size : {1, 2}) {
    StartCluster({.size = size}, std::string(size, 'a'));
    const SimulatedStream& stranded = SubmitAndAwaitToken(/*output=*/300);
    sim_->world().checkpoints[""].weights = 1;
    sim_->Kill(Rank(size - 1));
    const Outcome* update = BeginUpdate({.weights = 1});
    const SimulatedStream& waiting = Submit();
    sim_->Start();
    EXPECT_OK(Await(update));
    EXPECT_THAT(*stranded.end, FailsWith("send it again"));
    ExpectWeights(waiting, 1);
    EXPECT_EQ(AliveWorkers(), size);
  }
}

TEST_F(TrainingTest, FilesThatWereOverwrittenBeforeTheirHashDoNotServeUnderTheOldVersion) {
  sim_.emplace(Simulator::Options{.size = 1}, 0);
  sim_->world().max_hash_ms = 1 << 30;
  sim_->Start();
  AwaitSizes({1});
  const SimulatedStream& open = SubmitAndAwaitToken(/*output=*/300);
  sim_->world().checkpoints[""].weights = 1;
  sim_->world().max_hash_ms = 1;
  sim_->Kill(Rank(0));
  const SimulatedProcess& replacement = sim_->Start();
  sim_->RunFor(absl::Seconds(10));
  EXPECT_EQ(replacement.worker.loads(), 0);
  EXPECT_THAT(Status().groups(0).last_failure(), testing::HasSubstr("update the weights"));
  EXPECT_OK(Await(BeginUpdate({.weights = 1})));
  EXPECT_THAT(*open.end, FailsWith("send it again"));
  ExpectWeights(Submit(), 1);
}

TEST_F(TrainingTest, ACommitOnAHubNeedsNoHashToOutliveItsWorkers) {
  StartCluster({.size = 1}, "a");
  sim_->world().hashes_in_check = false;
  sim_->world().max_hash_ms = 1 << 30;
  sim_->world().checkpoints["owner/name"].weights = 1;
  auto [done, update] = NewOutcome();
  sim_->cluster().UpdateWeights({.model = "owner/name", .revision = "c0ffee", .version = "1"},
                                std::move(done));
  EXPECT_OK(Await(update));
  sim_->Kill(Rank(0));
  sim_->Start({.name = "b"});
  ExpectWeights(Submit(), 1);
}

TEST_F(TrainingTest, HashingWaitsForTheLoadUnlessAWorkerWithOtherFilesNeedsIt) {
  StartCluster({}, "aa");
  sim_->world().hashes_in_check = false;
  sim_->world().load_time = absl::Seconds(5);
  const auto is_hashed = [&] {
    return !sim_->cluster().roster().begin()->second.fingerprint.empty();
  };
  EXPECT_OK(Await(BeginUpdate({.weights = 1})));
  EXPECT_FALSE(is_hashed());
  EXPECT_TRUE(sim_->RunUntil(is_hashed));

  const Outcome* update = BeginUpdate({.weights = 2}, "next");
  ASSERT_TRUE(sim_->RunUntil([&] { return LoadedWorkers() == 0; }));
  sim_->Kill(sim_->processes().back());
  sim_->Start({.name = "b"});
  EXPECT_OK(Await(update));
  ExpectWeights(Submit(), 2);
}

TEST_F(TrainingTest, AGpuThatAttachesWhileTheTrainerHasItsMemoryCountsInFull) {
  StartCluster({.size = 1, .memory = FakeMemory{}}, "a", "gpu");
  EXPECT_OK(Await(Begin(&Cluster::Sleep)));
  FakeWorker& latecomer = sim_->Start({.device = "gpu"}).worker;
  latecomer.lent_memory = latecomer.host().memory - 1;
  sim_->RunFor(absl::Seconds(1));
  EXPECT_OK(Await(Begin(&Cluster::WakeUp)));
  EXPECT_OK(sim_->cluster().Resize(1, 2));
  AwaitSizes({1, 1});
}

TEST_F(TrainingTest, SleepWaitsForOpenRequestsFreesEveryWorkerAndOutlastsAllTimeouts) {
  StartCluster({}, "aaa");
  const SimulatedStream& open = SubmitAndAwaitToken();
  const Outcome* sleep = Begin(&Cluster::Sleep);
  EXPECT_THAT(*Submit().end, FailsWith("/wake_up"));
  EXPECT_OK(Await(sleep));
  EXPECT_TRUE(open.end.has_value());
  ExpectWeights(open, 0);
  sim_->Kill(Rank(0));
  const SimulatedProcess& latecomer = sim_->Start();
  const Timeouts& timeouts = sim_->cluster().options().timeouts;
  sim_->RunFor(timeouts.load + timeouts.recovery);
  EXPECT_EQ(LoadedWorkers(), 0);
  EXPECT_TRUE(latecomer.alive && Status().sleeping() && !Status().ready());
  EXPECT_EQ(Status().groups(0).state(), "asleep");
  EXPECT_OK(Await(Begin(&Cluster::Sleep)));

  const Outcome* wake_up = Begin(&Cluster::WakeUp);
  const SimulatedStream& waiting = Submit();
  EXPECT_OK(Await(wake_up));
  ExpectWeights(waiting, 0);
  EXPECT_OK(Await(Begin(&Cluster::WakeUp)));
  EXPECT_EQ(AliveWorkers(), 3);
}

TEST_F(TrainingTest, AFolderThatIsOverwrittenDuringSleepServesOnlyAfterAnUpdate) {
  StartCluster({}, "aa");
  EXPECT_OK(Await(BeginUpdate({.weights = 1})));
  for (int weights = 2; weights <= 3; ++weights) {
    EXPECT_OK(Await(Begin(&Cluster::Sleep)));
    sim_->world().checkpoints["new"].weights = weights;
    EXPECT_THAT(Await(Begin(&Cluster::WakeUp)), FailsWith("files have changed"));
    EXPECT_OK(Await(BeginUpdate({.weights = weights})));
    EXPECT_TRUE(Status().sleeping());
    EXPECT_EQ(LoadedWorkers(), 0);
    EXPECT_OK(Await(Begin(&Cluster::WakeUp)));
    ExpectWeights(Submit(), weights);
  }
  EXPECT_THAT(sim_->faults(), IsEmpty());
}

TEST_F(TrainingTest, WakingWhileTheTrainerHasTheMemoryFailsAndCanBeTriedAgain) {
  StartCluster({.memory = FakeMemory{}}, "aa", "gpu");
  EXPECT_OK(Await(Begin(&Cluster::Sleep)));
  FakeWorker& worker = Rank(1).worker;
  worker.stolen_memory = worker.host().memory;
  const Outcome* wake_up = Begin(&Cluster::WakeUp);
  const SimulatedStream& waiting = Submit();
  EXPECT_THAT(Await(wake_up), FailsWith("out of memory"));
  EXPECT_THAT(*waiting.end, FailsWith("asleep"));
  EXPECT_EQ(LoadedWorkers(), 0);
  worker.stolen_memory = 0;
  EXPECT_OK(Await(Begin(&Cluster::WakeUp)));
  ExpectWeights(Submit(), 0);
}

TEST_F(TrainingTest, OperationsExcludeEachOtherAndEndWithTheServer) {
  StartCluster({}, "aa");
  sim_->world().load_time = absl::Minutes(5);
  const Outcome* update = BeginUpdate({.weights = 1});
  EXPECT_THAT(Await(BeginUpdate({.weights = 2}, "next")), FailsWith("is updating its weights"));
  EXPECT_THAT(Await(Begin(&Cluster::Sleep)), FailsWith("is updating its weights"));
  EXPECT_THAT(sim_->cluster().Resize(1, 2), FailsWith("is updating its weights"));
  sim_->cluster().Stop();
  EXPECT_THAT(Await(update), FailsWith("shutting down"));
}

TEST_F(TrainingTest, AfterAResetNoTierHitsUntilThePrefixIsComputedAgain) {
  StartCluster({.groups = 2, .host_blocks = 20}, "aabb");
  const SequenceTokens prompt = sim_->RandomPrompt(300);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(CachedTokensOf(prompt, 0), 0);
    EXPECT_GE(CachedTokensOf(prompt, 0), 256);
    EXPECT_OK(sim_->cluster().ResetPrefixCache());
    const v1::ServerStatus status = Status();
    EXPECT_THAT((std::vector{status.groups(0).pool().cached_pages(),
                             status.groups(1).pool().cached_pages()}),
                Each(0));
  }
}

}  // namespace
}  // namespace shardwell

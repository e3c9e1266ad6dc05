// Runs random clusters under random load and random faults. SIMULATION_SEEDS=FIRST:END chooses the
// seeds, and a seed always replays exactly.
#include <algorithm>
#include <map>
#include <set>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

// Sums over many scenarios.
struct Totals {
  int64_t finished = 0;
  // The streams that were failed as poison, though they were not.
  int64_t innocent_failures = 0;
  int64_t poisons = 0;
  int64_t refused_weights = 0;
  int64_t stuck_ranks = 0;
  int64_t slow_masks = 0;
  v1::ServerStatus status;
  // A digest of when each stream got its last token.
  uint64_t digest = 0;
};

// One run, with a cluster, a load and faults that follow from its seed.
class Scenario {
 public:
  Scenario(uint64_t seed, bool corrupts_messages)
      : random_(seed), corrupts_messages_(corrupts_messages), sim_(options_, seed) {
    for (auto& document : documents_) {
      std::ranges::generate(document, [this] { return Below(kFakeVocab); });
    }
  }

  void Run(Totals& totals) {
    for (int i = options_.size * options_.groups + Below(3); i > 0; --i) {
      ScheduleAction(Below(1500), [this, host = RandomHost(i)] { sim_.Start(host); });
    }
    for (int step = 0; step < 2500 && !testing::Test::HasFailure(); ++step) {
      if (step > 400 && Below(25) == 0) Submit();
      if (step > 400 && Below(fault_period_) == 0) InjectFault();
      Advance();
    }
    // No more faults are injected, so the cluster must recover and finish every request.
    for (int step = 0; !(actions_.empty() && HasSettled()) && !testing::Test::HasFailure();
         ++step) {
      ASSERT_LT(step, 60000) << "no progress: " << sim_.Status().DebugString();
      Advance();
    }
    if (!corrupts_messages_) CheckStreams(totals);
    sim_.cluster().Stop();
    EXPECT_TRUE(sim_.RunUntil([this] { return sim_.cluster().stopped(); }));
  }

 private:
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  Simulator::Options RandomOptions() {
    return {.size = 1 + Below(3),
            .groups = 1 + Below(3),
            .timeouts = {absl::Seconds(1), absl::Seconds(3), absl::Seconds(2), absl::Hours(1),
                         absl::Seconds(Below(4))},
            .remote_spares = Below(2) == 0,
            .pages = 26 + Below(80),
            .max_sequences = 1 + Below(8),
            .max_batched_tokens = 24 + Below(280),
            .max_drafts = Below(2) * Below(5),
            .window = Below(3) == 0 ? 40 : 0,
            .use_store = Below(4) > 0,
            .null_model = corrupts_messages_,
            .max_delay_ms = Below(2) == 0 ? 10 : 60,
            .slow_mask_period = Below(2) == 0 ? 2 : 20,
            .max_mask_ms = Below(2) == 0 ? 40 : 400};
  }

  // The workers with an index up to the group size are all of one kind, so one group can always
  // form.
  FakeHost RandomHost(int index) {
    FakeHost host{.name = std::string(1, static_cast<char>('a' + Below(hosts_))),
                  .device = device_};
    if (mixed_ && index > options_.size && Below(2) == 0) {
      std::string& differing = Below(2) == 0 ? host.build : host.device;
      differing = "other";
    }
    return host;
  }

  void ScheduleAction(int milliseconds, std::function<void()> action) {
    actions_.emplace(sim_.world().clock.now + absl::Milliseconds(milliseconds), std::move(action));
  }

  void Submit() {
    const auto& document = documents_[Below(3)];
    const int length = 1 + Below(300);
    std::vector<TokenId> prompt(document.begin(), document.begin() + length);
    if (Below(3) == 0) prompt[Below(length)] = Below(kFakeVocab);
    SequenceSpec spec{.tokens = SequenceTokens(prompt),
                      .max_length = length + 1 + Below(60),
                      .priority = Below(4) == 0 ? -1 : 0};
    spec.sampling.set_seed(Below(150) == 0 ? kPoisonSeed : Below(3));
    if (Below(3) == 0) SetStopToken(spec, Below(kFakeVocab));
    if (Below(8) == 0) spec.sampling.set_prompt_logprobs(0);
    spec.sampling.set_constrained(!corrupts_messages_ && Below(4) == 0);
    SimulatedStream* stream = sim_.Submit(spec, Below(5) == 0 ? 3 : 1).back();
    if (Below(10) == 0) ScheduleAction(Below(2000), [this, stream] { sim_.Cancel(*stream); });
  }

  void SetForAWhile(int max_milliseconds, bool& flag) {
    flag = true;
    ScheduleAction(Below(max_milliseconds), [&flag] { flag = false; });
  }

  void InjectFault() {
    SimulatedProcess& victim =
        *std::next(sim_.processes().begin(), Below(static_cast<int>(sim_.processes().size())));
    if (corrupts_messages_ && Below(2) == 0) return SetForAWhile(5000, victim.corrupts_messages);
    last_fault_ = sim_.world().clock.now;
    switch (Below(10)) {
      case 0:
      case 1:
        return sim_.Kill(victim);
      case 2:
        return SetForAWhile(4000, victim.frozen);
      case 3:
        return SetForAWhile(4000, victim.partitioned);
      case 4:
        return SetForAWhile(12000, victim.worker.isolated);
      case 5:
        return SetForAWhile(2000, victim.worker.stuck);
      case 6:
        return Simulator::Terminate(victim);
      case 7:
        return SetForAWhile(5000, sim_.world().store_fails);
      case 8:
        for (auto& [rank, store] : sim_.world().stores) {
          std::erase_if(*store, [this](const auto&) { return Below(3) == 0; });
        }
        return;
      default:
        if (!corrupts_messages_) sim_.Start({.name = "a", .device = device_, .weights = "wrong"});
    }
  }

  // Runs the actions that are due, replaces dead workers as a supervisor would, lets time pass, and
  // checks the cluster's invariants.
  void Advance() {
    for (; !actions_.empty() && actions_.begin()->first <= sim_.world().clock.now;
         actions_.erase(actions_.begin())) {
      actions_.begin()->second();
    }
    for (const SimulatedProcess& process : sim_.processes()) {
      if (process.alive || process.worker.host().weights == "wrong" ||
          !replaced_.insert(&process).second) {
        continue;
      }
      ScheduleAction(Below(Below(4) == 0 ? 9000 : 1000),
                     [this, host = process.worker.host()] { sim_.Start(host); });
    }
    if (!sim_.AdvanceTime()) return;
    for (const Group& group : sim_.cluster().groups()) {
      ASSERT_OK(group.epoch() != nullptr ? group.epoch()->scheduler().Audit() : absl::OkStatus());
      for (const Group::Seat& seat : group.seats()) {
        if (seat.holder == nullptr) continue;
        ASSERT_EQ(seat.holder->Kind(), group.AnyHolder()->Kind());
        ASSERT_TRUE(corrupts_messages_ || !seat.holder->prepared->files().ends_with("wrong"));
      }
    }
  }

  // Returns whether every request has ended, and every group that can be ready is. It expects that
  // an idle group holds no page.
  bool HasSettled() {
    int ready = 0;
    for (const Group& group : sim_.cluster().groups()) {
      if (group.epoch() == nullptr) continue;
      const Scheduler& scheduler = group.epoch()->scheduler();
      if (!scheduler.idle()) return false;
      for (int pool = 0; pool < scheduler.cache().num_pools(); ++pool) {
        EXPECT_EQ(scheduler.cache().allocator(pool).counts().held, 0);
      }
      ++ready;
    }
    const bool all_can_form =
        !mixed_ && (device_ == "cpu" || options_.remote_spares || hosts_ == 1);
    return (corrupts_messages_ && sim_.world().clock.now > absl::FromUnixSeconds(60)) ||
           (sim_.streams_ended() && ready >= (all_can_form ? options_.groups : 1));
  }

  void CheckStreams(Totals& totals) {
    for (const SimulatedStream& stream : sim_.streams()) {
      std::vector<TokenId> expected = ExpectedOutput(stream.spec, options_.window);
      if (!stream.end->ok()) expected.resize(std::min(expected.size(), stream.tokens.size()));
      ASSERT_EQ(stream.tokens, expected);
      EXPECT_TRUE(mixed_ || stream.inexact_tokens == 0);
      totals.digest = Mix(totals.digest, absl::ToUnixMillis(stream.last_token));
      if (stream.spec.sampling.seed() == kPoisonSeed) {
        totals.poisons += absl::IsInternal(*stream.end) ? 1 : 0;
      } else if (stream.end->ok()) {
        ++totals.finished;
        EXPECT_EQ(stream.prompt_logprobs,
                  stream.spec.sampling.has_prompt_logprobs() ? stream.spec.prompt_length() - 1 : 0);
      } else if (!absl::IsCancelled(*stream.end)) {
        // Four faults in a row, the last two while the request ran alone, look just like poison.
        EXPECT_THAT(*stream.end, FailsWith("4 times running"));
        EXPECT_LT(stream.last_token, last_fault_ + absl::Seconds(15));
        ++totals.innocent_failures;
      }
    }
    for (const SimulatedProcess& process : sim_.processes()) {
      totals.refused_weights += process.dismissal.starts_with("its weights") ? 1 : 0;
      totals.stuck_ranks += process.dismissal.starts_with("it is stuck") ? 1 : 0;
      EXPECT_TRUE(!process.dismissal.starts_with("its weights") ||
                  process.worker.host().weights == "wrong");
    }
    totals.slow_masks += sim_.slow_masks();
    const v1::ServerStatus status = sim_.Status();
    totals.status.set_recoveries(totals.status.recoveries() + status.recoveries());
    totals.status.set_store_hit_tokens(totals.status.store_hit_tokens() +
                                       status.store_hit_tokens());
    totals.status.set_resumed_tokens(totals.status.resumed_tokens() + status.resumed_tokens() -
                                     status.recomputed_tokens());
  }

  std::mt19937_64 random_;
  const bool corrupts_messages_;
  const Simulator::Options options_ = RandomOptions();
  const int hosts_ = 1 + Below(3);
  const std::string device_ = Below(3) == 0 ? "gpu" : "cpu";
  const bool mixed_ = Below(4) == 0;
  const int fault_period_ = 80 + Below(400);
  std::array<std::array<TokenId, 300>, 3> documents_{};
  Simulator sim_;
  std::multimap<absl::Time, std::function<void()>> actions_;
  std::set<const SimulatedProcess*> replaced_;
  absl::Time last_fault_ = absl::InfinitePast();
};

Totals RunSeeds(std::pair<uint64_t, uint64_t> seeds, bool corrupts_messages) {
  Totals totals;
  for (uint64_t seed = seeds.first; seed < seeds.second && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("replay with SIMULATION_SEEDS=", seed, ":", seed + 1));
    Scenario(seed, corrupts_messages).Run(totals);
  }
  return totals;
}

TEST(FaultsTest, TokensAreExactNoPageLeaksAndAllGoesOnOnceFaultsStop) {
  const auto seeds = SimulationSeeds(200);
  const Totals totals = RunSeeds(seeds, /*corrupts_messages=*/false);
  std::cout << totals.finished << " streams finished, and " << totals.innocent_failures
            << " were taken for poison, over " << totals.status.recoveries() << " recoveries\n";
  if (seeds.second - seeds.first < 100 || HasFailure()) return;
  EXPECT_LT(totals.innocent_failures * 500, totals.finished);
  // The faults must have exercised each kind of blame, recovery, and resuming from the store.
  EXPECT_GT(std::min({totals.poisons, totals.refused_weights, totals.stuck_ranks}), 5);
  EXPECT_GT(totals.status.recoveries(), 200);
  EXPECT_GT(totals.slow_masks, 1000);
  EXPECT_GT(std::min(totals.status.store_hit_tokens(), totals.status.resumed_tokens()), 10000);
}

TEST(FaultsTest, ASeedReplaysExactly) {
  EXPECT_EQ(RunSeeds({0, 10}, false).digest, RunSeeds({0, 10}, false).digest);
}

TEST(FaultsTest, NothingThatAWorkerSendsCrashesTheCoordinatorOrLeaksAPage) {
  RunSeeds(SimulationSeeds(300), /*corrupts_messages=*/true);
}

}  // namespace
}  // namespace shardwell

// Random clusters under random load and random faults. SIMULATION_SEEDS=FIRST:END chooses the
// seeds; one replays exactly.
#include <algorithm>
#include <map>
#include <set>

#include "base/mix.h"
#include "base/testing/testing.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

struct Totals {
  int64_t finished = 0;
  int64_t innocent_failures = 0;
  int64_t poisons = 0;
  int64_t refused_weights = 0;
  int64_t stuck_ranks = 0;
  v1::ServerStatus status;
  uint64_t digest = 0;  // Of all that the clients saw, and when.
};

class Scenario {
 public:
  Scenario(uint64_t seed, bool lies) : random_(seed), lies_(lies), sim_(options_, seed) {
    for (auto& document : documents_)
      std::ranges::generate(document, [this] { return Below(kFakeVocab); });
  }

  void Run(Totals& totals) {
    for (int i = options_.size * options_.groups + Below(3); i > 0; --i) {
      Plan(Below(1500), [this, host = RandomHost(i)] { sim_.Start(host); });
    }
    for (int step = 0; step < 2500 && !testing::Test::HasFailure(); ++step) {
      if (step > 400 && Below(25) == 0) Submit();
      if (step > 400 && Below(fault_period_) == 0) Hurt();
      Advance();
    }
    // Faults stop, and what is still wrong is put right.
    for (int step = 0; !(plans_.empty() && IsQuiet()) && !testing::Test::HasFailure(); ++step) {
      ASSERT_LT(step, 60000) << "no progress: " << sim_.cluster().Describe().DebugString();
      Advance();
    }
    if (!lies_) CheckStreams(totals);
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
            .null_model = lies_,
            .most_delay_ms = Below(2) == 0 ? 10 : 60};
  }

  // The first group's worth are alike, so there is always one that can form.
  FakeHost RandomHost(int index) {
    FakeHost host{.name = std::string(1, static_cast<char>('a' + Below(hosts_))),
                  .device = device_};
    if (mixed_ && index > options_.size && Below(2) == 0)
      (Below(2) == 0 ? host.build : host.device) = "other";
    return host;
  }

  void Plan(int milliseconds, std::function<void()> action) {
    plans_.emplace(sim_.world().clock.now + absl::Milliseconds(milliseconds), std::move(action));
  }

  void Submit() {
    const auto& document = documents_[Below(3)];
    const int length = 1 + Below(300);
    SequenceSpec spec{.tokens = {document.begin(), document.begin() + length},
                      .prompt_length = length,
                      .max_length = length + 1 + Below(60),
                      .priority = Below(4) == 0 ? -1 : 0};
    if (Below(3) == 0) spec.tokens[Below(length)] = Below(kFakeVocab);
    spec.sampling.set_seed(Below(150) == 0 ? kPoisonSeed : Below(3));
    if (Below(3) == 0) spec.sampling.add_stop_tokens(Below(kFakeVocab));
    if (Below(8) == 0) spec.sampling.set_prompt_logprobs(0);
    SimulatedStream* stream = sim_.Submit(spec, Below(5) == 0 ? 3 : 1).back();
    if (Below(10) == 0) Plan(Below(2000), [this, stream] { sim_.Cancel(*stream); });
  }

  void For(int most_milliseconds, bool& flag) {
    flag = true;
    Plan(Below(most_milliseconds), [&flag] { flag = false; });
  }

  void Hurt() {
    SimulatedProcess& victim =
        *std::next(sim_.processes().begin(), Below(static_cast<int>(sim_.processes().size())));
    if (lies_ && Below(2) == 0) return For(5000, victim.lies);
    last_fault_ = sim_.world().clock.now;
    switch (Below(10)) {
      case 0:
      case 1:
        return sim_.Kill(victim);
      case 2:
        return For(4000, victim.frozen);
      case 3:
        return For(4000, victim.cut_off);
      case 4:
        return For(12000, victim.worker.isolated);
      case 5:
        return For(2000, victim.worker.stuck);
      case 6:
        return Simulator::Terminate(victim);
      case 7:
        return For(5000, sim_.world().store_fails);
      case 8:
        for (auto& [rank, store] : sim_.world().stores)
          std::erase_if(*store, [this](const auto&) { return Below(3) == 0; });
        return;
      default:
        if (!lies_) sim_.Start({.name = "a", .device = device_, .weights = "wrong"});
    }
  }

  void Advance() {
    for (; !plans_.empty() && plans_.begin()->first <= sim_.world().clock.now;
         plans_.erase(plans_.begin())) {
      plans_.begin()->second();
    }
    for (const SimulatedProcess& process : sim_.processes()) {
      if (process.alive || process.worker.host().weights == "wrong" ||
          !replaced_.insert(&process).second)
        continue;
      Plan(Below(Below(4) == 0 ? 9000 : 1000),
           [this, host = process.worker.host()] { sim_.Start(host); });
    }
    if (!sim_.Step()) return;
    for (const Group& group : sim_.cluster().groups()) {
      ASSERT_OK(group.epoch() != nullptr ? group.epoch()->scheduler().Audit() : absl::OkStatus());
      for (const Group::Seat& seat : group.seats()) {
        if (seat.holder == nullptr) continue;
        ASSERT_EQ(seat.holder->Kind(), group.AnyHolder()->Kind());
        ASSERT_TRUE(lies_ || !seat.holder->prepared->files().ends_with("wrong"));
      }
    }
  }

  // Every request has ended, no page is held, and every group that can be is ready.
  bool IsQuiet() {
    int ready = 0;
    for (const Group& group : sim_.cluster().groups()) {
      if (group.epoch() == nullptr) continue;
      const Scheduler& scheduler = group.epoch()->scheduler();
      if (!scheduler.idle()) return false;
      EXPECT_EQ(scheduler.pages().held + scheduler.window_pages().value_or(PageCounts()).held, 0);
      ++ready;
    }
    const bool all_can = !mixed_ && (device_ == "cpu" || options_.remote_spares || hosts_ == 1);
    return (lies_ && sim_.world().clock.now > absl::FromUnixSeconds(60)) ||
           (sim_.streams_ended() && ready >= (all_can ? options_.groups : 1));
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
                  stream.spec.sampling.has_prompt_logprobs() ? stream.spec.prompt_length - 1 : 0);
      } else if (!absl::IsCancelled(*stream.end)) {
        // Four faults running, the last two when it was alone, look just like poison.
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
    const v1::ServerStatus status = sim_.cluster().Describe();
    totals.status.set_recoveries(totals.status.recoveries() + status.recoveries());
    totals.status.set_store_hit_tokens(totals.status.store_hit_tokens() +
                                       status.store_hit_tokens());
    totals.status.set_resumed_tokens(totals.status.resumed_tokens() + status.resumed_tokens() -
                                     status.recomputed_tokens());
  }

  std::mt19937_64 random_;
  const bool lies_;
  const Simulator::Options options_ = RandomOptions();
  const int hosts_ = 1 + Below(3);
  const std::string device_ = Below(3) == 0 ? "gpu" : "cpu";
  const bool mixed_ = Below(4) == 0;
  const int fault_period_ = 80 + Below(400);
  std::array<std::array<TokenId, 300>, 3> documents_{};
  Simulator sim_;
  std::multimap<absl::Time, std::function<void()>> plans_;
  std::set<const SimulatedProcess*> replaced_;
  absl::Time last_fault_ = absl::InfinitePast();
};

Totals RunSeeds(std::pair<uint64_t, uint64_t> seeds, bool lies) {
  Totals totals;
  for (uint64_t seed = seeds.first; seed < seeds.second && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("replay with SIMULATION_SEEDS=", seed, ":", seed + 1));
    Scenario(seed, lies).Run(totals);
  }
  return totals;
}

TEST(FaultsTest, TokensAreExactNoPageLeaksAndAllGoesOnOnceFaultsStop) {
  const auto seeds = SimulationSeeds(200);
  const Totals totals = RunSeeds(seeds, /*lies=*/false);
  std::cout << totals.finished << " streams finished, and " << totals.innocent_failures
            << " were taken for poison, over " << totals.status.recoveries() << " recoveries\n";
  if (seeds.second - seeds.first < 100 || HasFailure()) return;
  EXPECT_LT(totals.innocent_failures * 500, totals.finished);
  // The faults reached the paths that they are there for.
  EXPECT_GT(std::min({totals.poisons, totals.refused_weights, totals.stuck_ranks}), 5);
  EXPECT_GT(totals.status.recoveries(), 200);
  EXPECT_GT(std::min(totals.status.store_hit_tokens(), totals.status.resumed_tokens()), 10000);
}

TEST(FaultsTest, ASeedReplaysExactly) {
  EXPECT_EQ(RunSeeds({0, 10}, false).digest, RunSeeds({0, 10}, false).digest);
}

TEST(FaultsTest, NothingThatAWorkerSendsCrashesTheCoordinatorOrLeaksAPage) {
  RunSeeds(SimulationSeeds(300), /*lies=*/true);
}

}  // namespace
}  // namespace shardwell

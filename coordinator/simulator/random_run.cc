#include "coordinator/simulator/random_run.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "base/mix.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

// One run, with a cluster, a load and faults that follow from its seed.
class Scenario {
 public:
  Scenario(uint64_t seed, RunKind kind, Totals& totals)
      : random_(seed),
        corrupts_messages_(kind.corrupts_messages),
        changes_sizes_(kind.changes_sizes),
        hands_off_(kind.hands_off),
        autoscales_(kind.autoscales),
        trains_(kind.trains),
        sim_(options_, seed),
        totals_(totals) {
    for (auto& document : documents_) {
      std::ranges::generate(document, [this] { return Below(kFakeVocab); });
    }
  }

  void Run() {
    // A group shrinks only if there is no spare.
    const int spares = changes_sizes_ && Below(3) > 0 ? 0 : Below(3);
    workers_ = WorkersFor({options_.size, options_.groups}) + spares;
    for (int i = workers_; i > 0; --i) {
      ScheduleAction(Below(1500), [this, host = RandomHost(i)] { sim_.Start(host); });
    }
    for (int step = 0; step < 2500 && !testing::Test::HasFailure(); ++step) {
      if (step > 400 && Below(changes_sizes_ ? 60 : 25) == 0) Submit();
      if (step > 400 && !faultless_ && Below(fault_period_) == 0) InjectFault();
      if (changes_sizes_ && Below(resize_period_) == 0) Resize();
      if (autoscales_ && step > 200 && Below(200) == 0) Scale();
      if (trains_ && step > 300 && Below(150) == 0) trainer_.Act();
      Advance();
    }
    if ((changes_sizes_ || autoscales_) && !AllGroupsCanForm()) AddHostForAllGroups();
    // No more faults are injected, so the cluster must recover and finish every request.
    for (int step = 0; !(actions_.empty() && HasSettled()) && !testing::Test::HasFailure();
         ++step) {
      ASSERT_LT(step, 60000) << "no progress: " << sim_.Status().ShortDebugString();
      Advance();
    }
    if (testing::Test::HasFailure()) return;  // Some streams have not ended.
    if (!corrupts_messages_) CheckOutcome();
    sim_.cluster().Stop();
    EXPECT_TRUE(sim_.RunUntil([this] { return sim_.cluster().stopped(); }));
  }

 private:
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  Simulator::Options RandomOptions() {
    Simulator::Options options{.size = 1 + Below(3),
                               .groups = 1 + Below(3),
                               .timeouts = {absl::Seconds(1), absl::Seconds(3), absl::Seconds(2),
                                            absl::Hours(1), absl::Seconds(Below(4))},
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
    if (options.window == 0 && Below(2) == 0) options.states = 2 + Below(16);
    if (hands_off_ || Below(2) == 0) options.host_blocks = 1 + Below(40);
    if (hands_off_) {
      options.prefill = {.groups = 1 + Below(2), .ranks = changes_sizes_ ? 4 * Below(2) : Below(4)};
      options.groups = options.prefill.groups + 1 + Below(2);
      options.any_size = Below(4) > 0;
    }
    if (trains_) options.adapter_slots = 1 + Below(3);
    if (autoscales_) options.max_groups = options.groups + Below(4);
    if (!changes_sizes_) return options;
    options.size = 1 + Below(4);
    options.min_size = Below(5) == 0 ? 0 : 1 + Below(std::max(options.size - 1, 1));
    options.timeouts.grow_delay = absl::Seconds(Below(4));
    if (faultless_) options.timeouts.recovery = absl::ZeroDuration();
    options.any_size = Below(2) == 0;
    const int64_t pool_bytes = options.pages * PageSetBytes(options) / options.size;
    if (Below(4) > 0)
      options.memory = {.given_bytes = device_ == "cpu" || Below(2) == 0 ? pool_bytes : 0};
    return options;
  }

  int WorkersFor(Sizes sizes) {
    int workers = 0;
    for (int i = 0; i < sizes.groups; ++i) workers += sim_.cluster().options().RanksOf(i, sizes);
    return workers;
  }

  static int64_t PageSetBytes(const Simulator::Options& options) {
    return FakeMemory::kPageBytes * (options.window > 0 || options.states > 0 ? 2 : 1);
  }

  // Returns a host whose workers have the memory for some size up to the first, and none smaller.
  FakeHost RandomMemory() {
    FakeHost host{.device = device_};
    if (!options_.memory) return host;
    const int64_t given = options_.memory->given_bytes;
    const int least = 1 + Below(options_.size);
    const int64_t pool_bytes = given > 0 ? given : 150 * PageSetBytes(options_) / least;
    host.memory = FakeMemory::kWeightBytes / least + pool_bytes;
    if (hosts_ == 1 && given > 0 && Below(2) == 0) {
      host.host_memory =
          options_.groups * (FakeMemory::kWeightBytes + options_.size * given) * 3 / 2;
    }
    return host;
  }

  // The workers with an index up to the group size are all of one kind, so one group can always
  // form.
  FakeHost RandomHost(int index) {
    FakeHost host = typical_host_;
    host.name = std::string(1, static_cast<char>('a' + Below(hosts_)));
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
    if (hands_off_ && Below(2) == 0)
      prompt[Below(std::min(length, kBlockTokens))] = Below(kFakeVocab);
    if (Below(3) == 0) prompt[Below(length)] = Below(kFakeVocab);
    SequenceSpec spec{.tokens = SequenceTokens(prompt),
                      .max_length = length + 1 + Below(60),
                      .priority = Below(4) == 0 ? -1 : 0};
    spec.sampling.set_seed(Below(150) == 0 && !faultless_ ? kPoisonSeed : Below(3));
    if (Below(3) == 0) SetStopToken(spec, Below(kFakeVocab));
    if (Below(8) == 0) spec.sampling.set_prompt_logprobs(0);
    spec.sampling.set_constrained(!corrupts_messages_ && Below(4) == 0);
    if (trains_) trainer_.Vary(spec);
    SimulatedStream* stream = sim_.Submit(spec, Below(5) == 0 && !spec.is_pooled() ? 3 : 1).back();
    if (Below(10) == 0) ScheduleAction(Below(2000), [this, stream] { sim_.Cancel(*stream); });
  }

  // Most of the sizes asked for are ones for which there may be workers enough.
  void Resize() {
    const auto workers = static_cast<int>(std::ranges::distance(sim_.cluster().roster()));
    const int ranks = Below(8) == 0 ? Below(kMaxFakeSize + 2) : 1 + Below(4);
    const int most_groups = Below(8) == 0 ? 4 : std::clamp(workers / std::max(ranks, 1), 1, 4);
    monitor_.Resize({ranks, Below(3) > 0 ? most_groups : 1 + Below(most_groups)});
  }

  // Starts the workers of one group, or has as many leave for good if the fewest groups can spare
  // them.
  void Scale() {
    if (Below(2) == 0) {
      for (int i = 0; i < options_.size; ++i) sim_.Start(RandomHost(++workers_));
      return;
    }
    const int fewest = WorkersFor({options_.size, options_.groups});
    int leaving = mixed_ || workers_ - options_.size < fewest ? 0 : options_.size;
    for (SimulatedProcess& process : sim_.processes()) {
      if (leaving == 0 || !process.alive || process.worker.host().weights == "wrong") continue;
      if (Below(2) == 0 || !replaced_.insert(&process).second) continue;
      retiring_.push_back(&process);
      --workers_;
      --leaving;
    }
  }

  // Starts workers enough for all groups, whatever the kinds and the hosts of the others.
  void AddHostForAllGroups() {
    const Resizer& resizer = sim_.cluster().resizer();
    const int workers = std::max(WorkersFor(resizer.target()), WorkersFor(resizer.settled()));
    for (int i = 0; i < workers; ++i) {
      sim_.Start({.name = "z", .device = device_});
      if (mixed_) sim_.Start({.name = "z", .device = "other"});
    }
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
    if (options_.memory && Below(4) == 0) {
      const int64_t part = options_.memory->given_bytes > 0 ? 1 + Below(4) : 1;
      victim.worker.stolen_memory = victim.worker.host().memory / part;
      return ScheduleAction(Below(15000), [&victim] { victim.worker.stolen_memory = 0; });
    }
    if (options_.host_blocks > 0 && Below(8) == 0) {
      return SetForAWhile(5000, sim_.world().damages_fetches);
    }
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
        // The keys after a reset are not the same in each replay, and so neither is their order.
        if (trains_) return sim_.world().stores.clear();
        for (auto& [rank, store] : sim_.world().stores) {
          std::erase_if(store, [this](const auto&) { return Below(3) == 0; });
        }
        return;
      default:
        // A worker with the wrong weights would make updates fail.
        if (corrupts_messages_ || trains_) return;
        sim_.Start({.name = "a", .device = device_, .weights = "wrong"});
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
    // A worker that attaches again must say again that it is leaving.
    for (SimulatedProcess* process : retiring_) {
      if (process->alive && Below(10) == 0) Simulator::Terminate(*process);
    }
    const bool heard = sim_.AdvanceTime();
    if (changes_sizes_) monitor_.Observe();
    if (faultless_ && !mixed_ && hosts_ == 1 && monitor_.resizes_several_groups()) {
      ASSERT_TRUE(sim_.cluster().ready());
    }
    if (!heard) return;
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
    if (trains_ && !corrupts_messages_ && !trainer_.Settle()) return false;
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
    if (corrupts_messages_ && sim_.world().clock.now > absl::FromUnixSeconds(60)) return true;
    if (changes_sizes_) return sim_.streams_ended() && monitor_.HasConverged();
    if (autoscales_ && AllGroupsCanForm()) {
      const auto active = std::ranges::count_if(sim_.cluster().groups(), &Group::active);
      return sim_.streams_ended() && ready == active && ready == GroupsForWorkers();
    }
    return sim_.streams_ended() && ready >= (AllGroupsCanForm() ? options_.groups : 1);
  }

  int GroupsForWorkers() {
    const int extra = (workers_ - WorkersFor({options_.size, options_.groups})) / options_.size;
    return std::min(options_.groups + extra, options_.max_groups);
  }

  bool AllGroupsCanForm() const {
    return !mixed_ && (device_ == "cpu" || options_.remote_spares || hosts_ == 1);
  }

  void CheckStreams() {
    const bool bits_vary =
        mixed_ || ((changes_sizes_ || hands_off_) && device_ != "cpu" && !options_.any_size);
    for (const SimulatedStream& stream : sim_.streams()) {
      const int weights = std::stoi(stream.weight_version.value_or("0"));
      std::vector<TokenId> expected = ExpectedOutput(stream.spec, options_.window, weights);
      if (!stream.end->ok()) expected.resize(std::min(expected.size(), stream.tokens.size()));
      ASSERT_EQ(stream.tokens, expected);
      EXPECT_TRUE(bits_vary || stream.inexact_tokens == 0);
      totals_.inexact_streams += stream.inexact_tokens > 0 && !mixed_ ? 1 : 0;
      const std::array broken = {Phase::kHandOff, Phase::kRecovery};
      totals_.broken_hand_offs += std::ranges::search(stream.phases, broken).empty() ? 0 : 1;
      totals_.digest = Mix(totals_.digest, absl::ToUnixMillis(stream.last_token));
      if (stream.spec.sampling.seed() == kPoisonSeed) {
        totals_.poisons += absl::IsInternal(*stream.end) ? 1 : 0;
      } else if (stream.end->ok()) {
        ++totals_.finished;
        EXPECT_EQ(stream.prompt_logprobs,
                  stream.spec.sampling.has_prompt_logprobs() ? stream.spec.prompt_length() - 1 : 0);
      } else if (options_.memory && absl::IsInvalidArgument(*stream.end)) {
        // A smaller size has a smaller pool, which may refuse a request, but never cut one short.
        EXPECT_THAT(*stream.end, FailsWith("too long for the KV pool"));
        EXPECT_THAT(stream.tokens, testing::IsEmpty());
      } else if (trains_ && absl::IsUnavailable(*stream.end)) {
        EXPECT_THAT(*stream.end, FailsWith("asleep"));
        EXPECT_THAT(stream.tokens, testing::IsEmpty());
      } else if (!absl::IsCancelled(*stream.end)) {
        // Four faults in a row, the last two while the request ran alone, look just like poison.
        EXPECT_THAT(*stream.end, FailsWith("4 times running"));
        EXPECT_LT(stream.last_token, last_fault_ + absl::Seconds(15));
        ++totals_.innocent_failures;
      }
    }
  }

  void CheckOutcome() {
    CheckStreams();
    for (const std::string& fault : sim_.faults()) {
      // The first is advice. The second restarts a spare that an empty group needs on another host.
      const bool is_expected = fault.starts_with("prefill group") ||
                               (hands_off_ && fault.ends_with("NCCL is set up for one host"));
      EXPECT_FALSE(faultless_ && !mixed_ && !is_expected) << fault;
      totals_.failed_loads += absl::StrContains(fault, "cannot load a rank") ? 1 : 0;
    }
    for (const SimulatedProcess& process : sim_.processes()) {
      totals_.refused_weights += process.dismissal.starts_with("its weights") ? 1 : 0;
      totals_.stuck_ranks += process.dismissal.starts_with("it is stuck") ? 1 : 0;
      EXPECT_TRUE(!process.dismissal.starts_with("its weights") ||
                  process.worker.host().weights == "wrong");
    }
    totals_.slow_masks += sim_.slow_masks();
    const v1::ServerStatus status = sim_.Status();
    EXPECT_TRUE(!faultless_ || status.recoveries() == 0);
    totals_.failed_fetches += sim_.world().failed_fetches;
    totals_.scaled_up_runs += autoscales_ && GroupsForWorkers() > options_.groups ? 1 : 0;
    totals_.status.set_handed_off_tokens(totals_.status.handed_off_tokens() +
                                         status.handed_off_tokens());
    totals_.status.set_peer_hit_tokens(totals_.status.peer_hit_tokens() + status.peer_hit_tokens());
    totals_.status.set_recoveries(totals_.status.recoveries() + status.recoveries());
    totals_.status.set_store_hit_tokens(totals_.status.store_hit_tokens() +
                                        status.store_hit_tokens());
    totals_.status.set_resumed_tokens(totals_.status.resumed_tokens() + status.resumed_tokens() -
                                      status.recomputed_tokens());
  }

  std::mt19937_64 random_;
  const bool corrupts_messages_;
  const bool changes_sizes_;
  const bool hands_off_;
  const bool autoscales_;
  const bool trains_;
  const bool faultless_ = changes_sizes_ && !trains_ && !corrupts_messages_ && Below(5) == 0;
  const int hosts_ = 1 + Below(3);
  const std::string device_ = Below(3) == 0 ? "gpu" : "cpu";
  const Simulator::Options options_ = RandomOptions();
  const FakeHost typical_host_ = RandomMemory();
  const bool mixed_ = Below(4) == 0;
  const int fault_period_ = 80 + Below(changes_sizes_ ? 200 : 400);
  const int resize_period_ = faultless_ || Below(2) == 0 ? 200 : 2000;
  std::array<std::array<TokenId, 300>, 3> documents_{};
  Simulator sim_;
  Totals& totals_;
  SizeMonitor monitor_{sim_, options_, totals_.sizes};
  Trainer trainer_{sim_, random_, totals_.trainer};
  std::multimap<absl::Time, std::function<void()>> actions_;
  std::set<const SimulatedProcess*> replaced_;
  // The number of workers that there are meant to be, and those that were told to leave for good.
  int workers_ = 0;
  std::vector<SimulatedProcess*> retiring_;
  absl::Time last_fault_ = absl::InfinitePast();
};

}  // namespace

Totals RunSeeds(std::pair<uint64_t, uint64_t> seeds, RunKind kind) {
  Totals totals;
  for (uint64_t seed = seeds.first; seed < seeds.second && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("replay with SIMULATION_SEEDS=", seed, ":", seed + 1));
    Scenario(seed, kind, totals).Run();
  }
  return totals;
}

}  // namespace shardwell

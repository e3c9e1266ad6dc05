// Runs the real Scheduler and CacheManager under random load, with steps, exports and restores that
// run and are confirmed at random times. SIMULATION_SEEDS=FIRST:END chooses the seeds, and a seed
// always replays exactly.
#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "base/testing/testing.h"
#include "coordinator/scheduler/fake_ranks.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

// One run, with options and a load that follow from its seed.
class Simulation {
 public:
  explicit Simulation(uint64_t seed)
      : random_(seed),
        options_(RandomOptions()),
        scheduler_(options_),
        ranks_(options_.pools[kPrefixPool].pages, seed, window()),
        documents_(3, std::vector<TokenId>(300)) {
    if (has_states()) ranks_.UseRecurrentState();
    ranks_.DropSecondPoolSaves(Below(2) * 3);
    ranks_.MixInInexactBlocks(inexact_period_);
    for (auto& document : documents_) {
      std::ranges::generate(document, [this] { return Below(kFakeVocab); });
    }
  }

  void Run() {
    for (int event = 0; event < 1500 && !testing::Test::HasFailure(); ++event) {
      const int roll = Below(100);
      if (roll < 5 && open_.size() < 12) Submit();
      if (roll == 6 && !open_.contains(urgent_)) SubmitUrgent();
      if (roll == 5 && !open_.empty()) Cancel();
      Advance();
    }
    for (int event = 0; !scheduler_.idle() && !testing::Test::HasFailure(); ++event) {
      ASSERT_LT(event, 200000) << "no progress";
      Advance();
    }
    EXPECT_TRUE(open_.empty());
    for (int pool = 0; pool < scheduler_.cache().num_pools(); ++pool) {
      EXPECT_EQ(scheduler_.cache().allocator(pool).counts().held, 0);
    }
  }

  // Returns the model's sliding window, or 0 if it has none.
  int window() const { return options_.pools.back().window; }
  Retention last_retention() const { return options_.pools.back().retention; }
  bool has_states() const { return !IsPaged(last_retention()); }
  int inexact_outputs() const { return inexact_outputs_; }
  int checked_decodes() const { return checked_decodes_; }
  const SchedulerCounters& counters() const { return scheduler_.counters(); }

 private:
  SchedulerOptions RandomOptions() {
    const int pages = 22 + Below(80);
    SchedulerOptions options{.pools = {{.pages = pages}},
                             .max_model_len = 512,
                             .max_sequences = 1 + Below(8),
                             .max_batched_tokens = 1 + Below(Below(2) == 0 ? 24 : 300),
                             .max_drafts = Below(2) * Below(7),
                             .use_store = Below(4) > 0};
    const int kind = Below(3);
    if (kind == 2) {
      // Half of the pools of states are barely large enough for one or two sequences.
      const int states = 2 + Below(Below(2) == 0 ? 6 : 20);
      options.pools.push_back({Retention::kSnapshot, 0, states, kBlockTokens * (1 + Below(4))});
      return options;
    }
    const int window = kind * std::array{1, 16, 17, 40, 130}[Below(5)];
    // Half of the window pools are barely large enough for one sequence.
    const int spare = Below(Below(2) == 0 ? 3 : 50);
    const int window_pages =
        std::min(pages, CeilDiv(window + kBlockTokens - 1, kPageTokens) + spare);
    if (window > 0) options.pools.push_back({Retention::kLastWindow, window, window_pages});
    return options;
  }

  // What the client of an unfinished sequence has received, and still expects.
  struct OpenSequence {
    std::vector<TokenId> expected;
    size_t received = 0;
    int prompt_logprobs = 0;
    int prompt_length = 0;
    int max_tokens = 0;
  };

  // The sequence that a slot has, and how many of its first tokens no plan has computed.
  struct SlotView {
    SequenceId id{};
    int uncomputed = 0;
  };

  // Returns a random number from 0 to `bound - 1`.
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  // Adds a request with one or several choices. Its prompt is the start of one of the documents,
  // often ends near the edge of a page or a block, and may have one token changed.
  void Submit() {
    const std::vector<TokenId>& document = documents_[Below(3)];
    const int edge =
        std::array{kPageTokens * (1 + Below(8)), kBlockTokens, 2 * kBlockTokens}[Below(3)];
    const int length = Below(2) == 0 ? 1 + Below(300) : edge - 1 + Below(3);
    std::vector<TokenId> prompt(document.begin(), document.begin() + length);
    if (Below(3) == 0) prompt[Below(length)] = Below(kFakeVocab);
    SequenceSpec spec{.request = SequenceId{next_id_},
                      .tokens = SequenceTokens(prompt, {.salt = Below(5) == 0 ? "tenant" : ""}),
                      .max_length = length + 1 + Below(52),
                      .priority = Below(8) == 0 ? -1 : 0};
    spec.sampling.set_seed(Below(3));
    if (Below(2) == 0) SetStopToken(spec, Below(kFakeVocab));
    if (Below(6) == 0) spec.sampling.set_prompt_logprobs(0);
    const SequenceId leader{next_id_};
    for (int choice = 0, count = Below(4) == 0 ? 2 + Below(6) : 1; choice < count; ++choice) {
      spec.id = SequenceId{next_id_++};
      spec.sampling.set_choice(choice);
      // The fake model ignores top_k, so it can tell whose slot a SlotInit fills.
      spec.sampling.set_top_k(static_cast<int>(spec.id));
      open_[spec.id] = {.expected = ExpectedOutput(spec, window()),
                        .prompt_logprobs = spec.sampling.has_prompt_logprobs() ? length - 1 : 0,
                        .prompt_length = length,
                        .max_tokens = *spec.max_length - length};
      ASSERT_OK(scheduler_.Add(spec));
      spec.fork_of = leader;
      spec.sampling.clear_prompt_logprobs();
    }
  }

  // Adds a request of a better priority than all others, which one step's prefills have room for.
  void SubmitUrgent() {
    const int room = (options_.max_batched_tokens - options_.max_sequences) / 2;
    const int length = 1 + Below(std::max(room, 1));
    urgent_ = SequenceId{next_id_++};
    steps_since_urgent_ = 0;
    SequenceSpec spec{.id = urgent_,
                      .tokens = SequenceTokens(std::span(documents_[Below(3)]).first(length)),
                      .max_length = length + 1,
                      .priority = -2};
    spec.sampling.set_top_k(static_cast<int>(spec.id));
    open_[spec.id] = {
        .expected = ExpectedOutput(spec, window()), .prompt_length = length, .max_tokens = 1};
    ASSERT_OK(scheduler_.Add(spec));
  }

  // Restores take any number of steps, and a scarce window pool shortens rows.
  void CheckUrgentIsServed() {
    if (!open_.contains(urgent_) || options_.use_store || window() > 0) return;
    ASSERT_LT(++steps_since_urgent_, 5) << "the urgent request has no token after five steps";
  }

  // Expects a row in `plan` for each sequence that decoded in the plan before, unless it may be
  // about to end, or pages have run out, or some sequence has been preempted.
  void CheckNoDecodeIsLeftOut(const rank::StepPlan& plan) {
    std::set<SequenceId> planned;
    std::set<SequenceId> decodes;
    for (const rank::Row& row : plan.rows()) {
      SlotView& slot = slots_[row.slot()];
      if (row.has_init()) {
        slot = {static_cast<SequenceId>(row.init().sampling().top_k()),
                row.init().tokens_size() - row.init().computed()};
      }
      slot.uncomputed -= row.tokens();
      planned.insert(slot.id);
      if (slot.uncomputed <= 0) decodes.insert(slot.id);
    }
    bool is_excused = counters().preemptions != preemptions_;
    for (int pool = 0; pool < scheduler_.cache().num_pools(); ++pool) {
      // Cached pages cannot be evicted while a save pins the pages after them.
      const PageCounts pages = scheduler_.cache().allocator(pool).counts();
      is_excused |= pages.free == 0 && (pages.cached == 0 || scheduler_.cache().saves_pin_pages());
    }
    for (const SequenceId id : decodes_) {
      const auto open = open_.find(id);
      if (is_excused || open == open_.end() || open->second.received + 1 >= open->second.max_tokens)
        continue;
      EXPECT_TRUE(planned.contains(id)) << "a decode is left out of step " << plan.step();
      ++checked_decodes_;
    }
    decodes_ = std::move(decodes);
    preemptions_ = counters().preemptions;
  }

  void Cancel() {
    const auto victim = std::next(open_.begin(), Below(static_cast<int>(open_.size())));
    scheduler_.Cancel(victim->first);
    open_.erase(victim);
  }

  // Schedules once, and then perhaps runs a step, ends an export, commits a step and ends a
  // restore.
  void Advance() {
    Scheduler::Work work = scheduler_.Schedule();
    if (work.step) {
      int tokens = 0;
      for (const rank::Row& row : work.step->rows()) tokens += row.tokens() + row.max_drafts();
      EXPECT_LE(tokens, options_.max_batched_tokens);
      CheckNoDecodeIsLeftOut(*work.step);
      plans_.push_back(*std::move(work.step));
    }
    std::ranges::move(work.restores, std::back_inserter(restores_));
    EXPECT_LE(plans_.size() + results_.size(), Scheduler::kMaxStepsInFlight);
    ASSERT_OK(scheduler_.Audit());

    if (!plans_.empty() && Below(3) > 0) {
      results_.push_back(ranks_.Execute(plans_.front()));
      if (!plans_.front().saves().empty()) exports_.push_back(plans_.front());
      plans_.pop_front();
    }
    if (!exports_.empty() && Below(export_delay_) == 0) {
      ranks_.Export(exports_.front());
      exports_.pop_front();
      scheduler_.CommitExport();
    }
    if (!results_.empty() && Below(3) > 0) {
      for (const SequenceOutput& output : Unwrap(scheduler_.Commit(results_.front())))
        Check(output);
      results_.pop_front();
      CheckUrgentIsServed();
    }
    if (!restores_.empty() && Below(6) == 0) {
      const auto restore = restores_.begin() + Below(static_cast<int>(restores_.size()));
      EndRestore(*restore);
      restores_.erase(restore);
    }
    ASSERT_OK(scheduler_.Audit());
  }

  // Now and then, one rank lacks the last snapshot, which the rank that is simulated loads.
  void EndRestore(const rank::Restore& restore) {
    if (!restore.takes_last() || restore.blocks_size() == 1 || Below(3) > 0) {
      return scheduler_.CommitRestore(ranks_.Restore(restore, Below(5)));
    }
    rank::Restore shorter = restore;
    shorter.mutable_blocks()->RemoveLast();
    rank::Restored least = ranks_.Restore(shorter, shorter.blocks_size());
    const rank::Restored own = ranks_.Restore(restore, restore.blocks_size());
    least.set_exact_blocks(std::min(least.exact_blocks(), own.exact_blocks()));
    scheduler_.CommitRestore(least, /*ranks_agree=*/least.blocks() == own.blocks());
  }

  void Check(const SequenceOutput& output) {
    ASSERT_TRUE(open_.contains(output.id)) << "output after the end";
    OpenSequence& open = open_[output.id];
    EXPECT_LT(output.cached_tokens, open.prompt_length);
    ASSERT_EQ(output.prompt_logprobs.size(), open.prompt_logprobs);
    open.prompt_logprobs = 0;
    for (size_t i = 0; i < output.prompt_logprobs.size(); ++i) {
      ASSERT_EQ(output.prompt_logprobs.chosen(i), i);
    }
    EXPECT_TRUE(output.inexact_tokens == 0 || inexact_period_ > 0);
    for (const rank::Logprobs& logprobs : output.logprobs) {
      ASSERT_TRUE(logprobs.chosen() == 0 || output.inexact_tokens > 0)
          << "an inexact token is not reported as such";
      inexact_outputs_ += static_cast<int>(logprobs.chosen());
    }
    for (TokenId token : output.tokens) {
      ASSERT_LT(open.received, open.expected.size());
      ASSERT_EQ(token, open.expected[open.received++]);
    }
    ASSERT_EQ(output.finish != Finish::kNone, open.received == open.expected.size());
    if (output.finish != Finish::kNone) open_.erase(output.id);
  }

  std::mt19937_64 random_;
  const SchedulerOptions options_;
  const int inexact_period_ = Below(2) * 4;
  // The mean number of events that an export takes.
  const int export_delay_ = 1 + Below(2) * Below(40);
  Scheduler scheduler_;
  FakeRanks ranks_;
  std::vector<std::vector<TokenId>> documents_;
  std::map<SequenceId, OpenSequence> open_;
  std::deque<rank::StepPlan> plans_;
  std::deque<rank::StepPlan> exports_;
  std::deque<rank::StepResult> results_;
  std::vector<rank::Restore> restores_;
  uint64_t next_id_ = 0;
  int inexact_outputs_ = 0;
  // The latest urgent request, which at first is an id that no sequence has.
  SequenceId urgent_{~uint64_t{0}};
  int steps_since_urgent_ = 0;
  std::map<int, SlotView> slots_;
  // The sequences that sampled in the last plan, and the number of preemptions up to that plan.
  std::set<SequenceId> decodes_;
  int64_t preemptions_ = 0;
  int checked_decodes_ = 0;
};

TEST(SimulationTest, TokensAreExactNoPageLeaksAndStepsAreFair) {
  const auto [first, end] = SimulationSeeds(300);
  SchedulerCounters seen_by_retention[3];
  int inexact_outputs = 0;
  int checked_decodes = 0;
  for (uint64_t seed = first; seed < end; ++seed) {
    Simulation simulation(seed);
    simulation.Run();
    ASSERT_FALSE(HasFailure()) << "replay with SIMULATION_SEEDS=" << seed << ":" << seed + 1;
    SchedulerCounters& seen = seen_by_retention[static_cast<int>(simulation.last_retention())];
    inexact_outputs += simulation.inexact_outputs();
    checked_decodes += simulation.checked_decodes();
    seen.preemptions += simulation.counters().preemptions;
    seen.radix_hit_tokens += simulation.counters().radix_hit_tokens;
    seen.store_hit_tokens += simulation.counters().store_hit_tokens;
    seen.accepted_tokens += simulation.counters().accepted_tokens;
  }
  if (end - first < 100) return;
  // The load must have exercised inexact blocks, preemption, both kinds of hit and speculation.
  EXPECT_GT(inexact_outputs, 1000);
  EXPECT_GT(checked_decodes, 10000);
  for (const SchedulerCounters& seen : seen_by_retention) {
    EXPECT_GT(seen.preemptions, 20);
    EXPECT_GT(seen.radix_hit_tokens, 10000);
    EXPECT_GT(seen.store_hit_tokens, 10000);
    EXPECT_GT(seen.accepted_tokens, 1000);
  }
}

}  // namespace
}  // namespace shardwell

// The real scheduler and cache under random load, with steps, exports and restores that run and are
// confirmed at random times. SIMULATION_SEEDS=FIRST:END chooses the seeds; one replays exactly.
#include <algorithm>
#include <deque>
#include <map>
#include <random>

#include "base/testing/testing.h"
#include "coordinator/scheduler/fake_ranks.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

class Simulation {
 public:
  explicit Simulation(uint64_t seed)
      : random_(seed),
        options_(RandomOptions()),
        scheduler_(options_),
        ranks_(options_.pages, seed, options_.window),
        documents_(3, std::vector<TokenId>(300)) {
    ranks_.DropWindowSaves(Below(2) * 3);
    ranks_.MixInForeignBlocks(foreign_period_);
    for (auto& document : documents_) {
      std::ranges::generate(document, [this] { return Below(kFakeVocab); });
    }
  }

  void Run() {
    for (int event = 0; event < 1500 && !testing::Test::HasFailure(); ++event) {
      const int roll = Below(100);
      if (roll < 5 && open_.size() < 12) Submit();
      if (roll == 5 && !open_.empty()) Cancel();
      Advance();
    }
    for (int event = 0; !scheduler_.idle() && !testing::Test::HasFailure(); ++event) {
      ASSERT_LT(event, 200000) << "no progress";
      Advance();
    }
    EXPECT_TRUE(open_.empty());
    EXPECT_EQ(scheduler_.pages().held, 0);
    EXPECT_EQ(scheduler_.window_pages().value_or(PageCounts()).held, 0);
  }

  bool has_window() const { return options_.window > 0; }
  int inexact_outputs() const { return inexact_outputs_; }
  const SchedulerCounters& counters() const { return scheduler_.counters(); }

 private:
  SchedulerOptions RandomOptions() {
    SchedulerOptions options{.pages = 22 + Below(80),
                             .max_model_len = 512,
                             .max_sequences = 1 + Below(8),
                             .max_batched_tokens = 1 + Below(Below(2) == 0 ? 24 : 300),
                             .max_drafts = Below(2) * Below(7),
                             .use_store = Below(4) > 0,
                             .window = Below(2) * std::array{1, 16, 17, 40, 130}[Below(5)]};
    const int spare = Below(Below(2) == 0 ? 3 : 50);
    options.window_pages =
        std::min(options.pages, CeilDiv(options.window + 127, kPageTokens) + spare);
    return options;
  }

  struct Open {
    std::vector<TokenId> expected;
    size_t received = 0;
    int prompt_logprobs = 0;
    int prompt_length = 0;
  };

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  void Submit() {
    const std::vector<TokenId>& document = documents_[Below(3)];
    const int edge =
        std::array{kPageTokens * (1 + Below(8)), kBlockTokens, 2 * kBlockTokens}[Below(3)];
    const int length = Below(2) == 0 ? 1 + Below(300) : edge - 1 + Below(3);
    SequenceSpec spec{.tokens = {document.begin(), document.begin() + length},
                      .prompt_length = length,
                      .max_length = length + 1 + Below(52),
                      .salt = Below(5) == 0 ? "tenant" : "",
                      .priority = Below(8) == 0 ? -1 : 0};
    if (Below(3) == 0) spec.tokens[Below(length)] = Below(kFakeVocab);
    spec.sampling.set_seed(Below(3));
    if (Below(2) == 0) spec.sampling.add_stop_tokens(Below(kFakeVocab));
    if (Below(6) == 0) spec.sampling.set_prompt_logprobs(0);
    const SequenceId leader{next_id_};
    for (int choice = 0, count = Below(4) == 0 ? 3 : 1; choice < count; ++choice) {
      spec.id = SequenceId{next_id_++};
      spec.sampling.set_choice(choice);
      open_[spec.id] = {.expected = ExpectedOutput(spec, options_.window),
                        .prompt_logprobs = spec.sampling.has_prompt_logprobs() ? length - 1 : 0,
                        .prompt_length = length};
      ASSERT_OK(scheduler_.Add(spec));
      spec.fork_of = leader;
      spec.sampling.clear_prompt_logprobs();
    }
  }

  void Cancel() {
    const auto victim = std::next(open_.begin(), Below(static_cast<int>(open_.size())));
    scheduler_.Cancel(victim->first);
    open_.erase(victim);
  }

  void Advance() {
    Scheduler::Work work = scheduler_.Schedule();
    if (work.step) {
      int tokens = 0;
      for (const rank::Row& row : work.step->rows()) tokens += row.tokens() + row.max_drafts();
      EXPECT_LE(tokens, options_.max_batched_tokens);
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
    }
    if (!restores_.empty() && Below(6) == 0) {
      const auto restore = restores_.begin() + Below(static_cast<int>(restores_.size()));
      scheduler_.CommitRestore(ranks_.Restore(*restore, Below(5)));
      restores_.erase(restore);
    }
    ASSERT_OK(scheduler_.Audit());
  }

  void Check(const SequenceOutput& output) {
    ASSERT_TRUE(open_.contains(output.id)) << "output after the end";
    Open& open = open_[output.id];
    EXPECT_LT(output.cached_tokens, open.prompt_length);
    ASSERT_EQ(output.prompt_logprobs.size(), std::exchange(open.prompt_logprobs, 0));
    for (size_t i = 0; i < output.prompt_logprobs.size(); ++i) {
      ASSERT_EQ(output.prompt_logprobs[i].chosen(), i);
    }
    EXPECT_TRUE(output.inexact_tokens == 0 || foreign_period_ > 0);
    for (const rank::Logprobs& logprobs : output.logprobs) {
      ASSERT_TRUE(logprobs.chosen() == 0 || output.inexact_tokens > 0) << "inexact, and not said";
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
  const int foreign_period_ = Below(2) * 4;
  const int export_delay_ = 1 + Below(2) * Below(40);  // The mean, in events.
  Scheduler scheduler_;
  FakeRanks ranks_;
  std::vector<std::vector<TokenId>> documents_;
  std::map<SequenceId, Open> open_;
  std::deque<rank::StepPlan> plans_;
  std::deque<rank::StepPlan> exports_;
  std::deque<rank::StepResult> results_;
  std::vector<rank::Restore> restores_;
  uint64_t next_id_ = 0;
  int inexact_outputs_ = 0;
};

TEST(SimulationTest, TokensAreExactAndNoPageLeaks) {
  const auto [first, end] = SimulationSeeds(200);
  SchedulerCounters seen_by_window[2];
  int inexact_outputs = 0;
  for (uint64_t seed = first; seed < end; ++seed) {
    Simulation simulation(seed);
    simulation.Run();
    ASSERT_FALSE(HasFailure()) << "replay with SIMULATION_SEEDS=" << seed << ":" << seed + 1;
    SchedulerCounters& seen = seen_by_window[simulation.has_window() ? 1 : 0];
    inexact_outputs += simulation.inexact_outputs();
    seen.preemptions += simulation.counters().preemptions;
    seen.radix_hit_tokens += simulation.counters().radix_hit_tokens;
    seen.store_hit_tokens += simulation.counters().store_hit_tokens;
    seen.accepted_tokens += simulation.counters().accepted_tokens;
  }
  if (end - first < 100) return;
  // The load reached the paths that it is there for.
  EXPECT_GT(inexact_outputs, 1000);
  for (const SchedulerCounters& seen : seen_by_window) {
    EXPECT_GT(seen.preemptions, 20);
    EXPECT_GT(seen.radix_hit_tokens, 10000);
    EXPECT_GT(seen.store_hit_tokens, 10000);
    EXPECT_GT(seen.accepted_tokens, 1000);
  }
}

}  // namespace
}  // namespace shardwell

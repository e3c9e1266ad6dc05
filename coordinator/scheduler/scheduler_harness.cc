#include "coordinator/scheduler/scheduler_harness.h"

#include "absl/log/check.h"
#include "base/mix.h"
#include "base/testing/testing.h"

namespace shardwell {

SequenceSpec MakeSpec(uint64_t id, int length, int new_tokens, uint64_t text_seed) {
  std::vector<TokenId> prompt(length);
  for (int i = 0; i < length; ++i) prompt[i] = static_cast<int>(Mix(text_seed, i) % kFakeVocab);
  return {
      .id = SequenceId{id}, .tokens = SequenceTokens(prompt), .max_length = length + new_tokens};
}

SchedulerOptions ToSchedulerOptions(const HarnessOptions& options) {
  std::vector<PoolOptions> pools = {{.pages = options.pages}};
  if (options.window > 0) pools.push_back({Retention::kLastWindow, options.window, options.pages});
  if (options.states > 0) {
    pools.push_back({Retention::kSnapshot, 0, options.states, options.snapshot_interval});
  }
  return {.pools = std::move(pools),
          .max_model_len = 4096,
          .max_sequences = options.max_sequences,
          .max_batched_tokens = options.max_batched_tokens,
          .max_drafts = options.max_drafts,
          .use_store = options.use_store};
}

void Harness::Add(const SequenceSpec& spec) {
  CHECK_OK(scheduler.Add(spec));
  expected[spec.id] = ExpectedOutput(spec, window);
}

void Harness::Cancel(uint64_t id) {
  scheduler.Cancel(SequenceId{id});
  expected.erase(SequenceId{id});
  received.erase(SequenceId{id});
}

void Harness::Plan() {
  while (true) {
    const Scheduler::Work work = scheduler.Schedule();
    for (const rank::Restore& restore : work.restores) restores.emplace_back(turn, restore);
    for (const rank::Restore& prefetch : work.prefetches) {
      prefetched_blocks += prefetch.blocks_size();
    }
    if (!work.step) break;
    plans.push_back(*work.step);
  }
}

void Harness::RunTurn() {
  Plan();
  if (!plans.empty()) {
    const rank::StepPlan& plan = plans.front();
    copies += plan.copies_size();
    for (const rank::Row& row : plan.rows()) computed_tokens += row.tokens();
    for (const SequenceOutput& output : Unwrap(scheduler.Commit(ranks.Execute(plan)))) {
      std::vector<TokenId>& tokens = received[output.id];
      tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
      cached[static_cast<uint64_t>(output.id)] = output.cached_tokens;
    }
    if (!plan.saves().empty()) exports.push_back(plan);
    plans.pop_front();
  }
  for (; !exports.empty() && !holds_exports; exports.pop_front()) {
    ranks.Export(exports.front());
    scheduler.CommitExport();
  }
  if (!restores.empty() && turn - restores.front().first >= restore_delay) {
    const rank::Restore& restore = restores.front().second;
    scheduler.CommitRestore(ranks.Restore(restore, restore.blocks_size()));
    requested_blocks += restore.blocks_size();
    restores.pop_front();
  }
  ++turn;
  CHECK_OK(scheduler.Audit());
}

void Harness::RunToEnd() {
  constexpr int kMaxTurns = 10000;
  for (int i = 0; i < kMaxTurns && !scheduler.idle(); ++i) RunTurn();
  EXPECT_TRUE(scheduler.idle());
  EXPECT_EQ(received, expected);
  EXPECT_EQ(pages().held, 0);
}

}  // namespace shardwell

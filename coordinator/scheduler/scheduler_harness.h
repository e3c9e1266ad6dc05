// Runs a Scheduler on FakeRanks in fixed turns, for tests of one rule at a time.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_HARNESS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_HARNESS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "coordinator/scheduler/fake_ranks.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

// Returns a sequence with a prompt of `length` tokens that generates `new_tokens`. Prompts with the
// same `text_seed` are prefixes of one another.
SequenceSpec MakeSpec(uint64_t id, int length, int new_tokens, uint64_t text_seed = 0);

struct HarnessOptions {
  int pages = 0;
  int max_sequences = 8;
  int max_batched_tokens = 64;
  int max_drafts = 0;
  bool use_store = false;
  // If this is not 0, the model has a second pool, which also has `pages` pages.
  int window = 0;
  // If this is not 0, the model has recurrent layers instead, and a pool of this many states.
  int states = 0;
  int snapshot_interval = kDefaultSnapshotInterval;
};

SchedulerOptions ToSchedulerOptions(const HarnessOptions& options);

// Keeps two steps in flight, and audits the pages after every turn.
struct Harness {
  // Harnesses that are given the same `store` are like runs of one server.
  explicit Harness(const HarnessOptions& options,
                   std::shared_ptr<FakeRanks::Store> store = std::make_shared<FakeRanks::Store>())
      : scheduler(ToSchedulerOptions(options)),
        ranks(options.pages, /*seed=*/1, options.window, std::move(store)),
        window(options.window) {
    if (options.states > 0) ranks.UseRecurrentState();
  }

  // These also keep `expected` up to date.
  void Add(const SequenceSpec& spec);
  void Cancel(uint64_t id);

  // Schedules all that it can.
  void Plan();
  // Calls Plan, and then finishes one step, all exports and at most one restore.
  void RunTurn();

  // Runs until the scheduler is idle, and expects the right tokens and no held page.
  void RunToEnd();

  PageCounts pages(int pool = kPrefixPool) const {
    return scheduler.cache().allocator(pool).counts();
  }

  Scheduler scheduler;
  FakeRanks ranks;
  const int window;

  // The number of turns for which a restore stays unanswered.
  int restore_delay = 0;
  // While this is set, no export ends.
  bool holds_exports = false;

  int turn = 0;
  int copies = 0;
  int computed_tokens = 0;
  // The number of blocks that the answered restores asked for.
  int requested_blocks = 0;
  int prefetched_blocks = 0;
  // The work that is under way. Each restore is paired with the turn in which it began.
  std::deque<rank::StepPlan> plans;
  std::deque<rank::StepPlan> exports;
  std::deque<std::pair<int, rank::Restore>> restores;
  std::map<SequenceId, std::vector<TokenId>> expected;
  std::map<SequenceId, std::vector<TokenId>> received;
  // The `cached_tokens` of each sequence's output, by its id.
  std::map<uint64_t, int> cached;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_HARNESS_H_

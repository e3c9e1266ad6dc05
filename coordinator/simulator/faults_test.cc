// Tests the cluster in random runs. SIMULATION_SEEDS=FIRST:END chooses their seeds.
#include <algorithm>

#include "base/testing/testing.h"
#include "coordinator/simulator/random_run.h"

namespace shardwell {
namespace {

TEST(FaultsTest, TokensAreExactNoPageLeaksAndAllGoesOnOnceFaultsStop) {
  const auto seeds = SimulationSeeds(200);
  const Totals totals = RunSeeds(seeds, {});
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

TEST(FaultsTest, GroupsShrinkGrowAndResizeUnderStreamsAndReachTheirSizesOnceFaultsStop) {
  const auto seeds = SimulationSeeds(150);
  const Totals totals = RunSeeds(seeds, {.changes_sizes = true});
  const SizeChanges& sizes = totals.sizes;
  std::cout << totals.finished << " streams finished, over " << sizes.shrinks << " shrinks, "
            << sizes.growths << " growths and " << sizes.resizes << " resizes; " << sizes.given_up
            << " more were given up, and " << sizes.refused << " refused ("
            << sizes.refused_for_memory << " for memory); " << totals.failed_loads
            << " loads ran out of memory\n";
  if (seeds.second - seeds.first < 100 || HasFailure()) return;
  EXPECT_LT(totals.innocent_failures * 500, totals.finished);
  EXPECT_GT(std::min({sizes.shrinks, sizes.growths, sizes.resizes, sizes.refused}), 30);
  EXPECT_GT(std::min({sizes.given_up, sizes.refused_for_memory, totals.failed_loads}), 3);
  EXPECT_GT(totals.inexact_streams, 10);
  EXPECT_GT(totals.status.resumed_tokens(), 10000);
}

TEST(FaultsTest, PrefillGroupsChangeNoTokenWhateverFailsInAHandOff) {
  const auto seeds = SimulationSeeds(100);
  const Totals totals = RunSeeds(seeds, {.hands_off = true});
  std::cout << totals.finished << " streams finished, with " << totals.status.handed_off_tokens()
            << " tokens handed off, " << totals.broken_hand_offs << " hand-offs broken and "
            << totals.failed_fetches << " fetches failed\n";
  if (seeds.second - seeds.first < 100 || HasFailure()) return;
  EXPECT_LT(totals.innocent_failures * 500, totals.finished);
  EXPECT_GT(std::min(totals.status.handed_off_tokens(), totals.status.peer_hit_tokens()), 10000);
  EXPECT_GT(std::min(totals.broken_hand_offs, totals.failed_fetches), 5);
}

TEST(FaultsTest, PrefillGroupsShrinkGrowAndKeepTheirSizeThroughAResize) {
  const auto seeds = SimulationSeeds(40);
  const Totals totals = RunSeeds(seeds, {.changes_sizes = true, .hands_off = true});
  if (seeds.second - seeds.first < 40 || HasFailure()) return;
  EXPECT_GT(std::min({totals.sizes.shrinks, totals.sizes.growths, totals.sizes.resizes}), 3);
  EXPECT_GT(totals.status.handed_off_tokens(), 1000);
}

TEST(FaultsTest, TheNumberOfGroupsFollowsTheWorkersOnceFaultsStop) {
  const auto [first, end] = SimulationSeeds(60);
  int64_t scaled_up_runs = 0;
  for (uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    const RunKind kind{.hands_off = seed % 2 == 1, .autoscales = true};
    scaled_up_runs += RunSeeds({seed, seed + 1}, kind).scaled_up_runs;
  }
  if (end - first < 60 || HasFailure()) return;
  EXPECT_GT(scaled_up_runs, 10);
}

TEST(FaultsTest, EveryAnswerHasOneAdapterAndOneVersionWhateverATrainerDoes) {
  const auto seeds = SimulationSeeds(100);
  const Totals totals = RunSeeds(seeds, {.trains = true});
  const TrainerTotals& trainer = totals.trainer;
  std::cout << totals.finished << " streams finished, over " << trainer.updates << " updates and "
            << trainer.sleeps << " sleeps; " << trainer.refused_updates
            << " more updates were refused, and " << trainer.updates_gone_back << " went back\n";
  if (seeds.second - seeds.first < 100 || HasFailure()) return;
  EXPECT_LT(totals.innocent_failures * 500, totals.finished);
  EXPECT_GT(std::min({trainer.updates, trainer.updates_while_asleep, trainer.refused_updates,
                      trainer.updates_gone_back, trainer.sleeps, trainer.resets}),
            10);
}

TEST(FaultsTest, ATrainerGoesWithResizesHandOffsAndAutoscaling) {
  const auto [first, end] = SimulationSeeds(60);
  int64_t updates = 0;
  for (uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    const RunKind kind{.changes_sizes = seed % 3 == 0,
                       .hands_off = seed % 2 == 1,
                       .autoscales = seed % 3 == 1,
                       .trains = true};
    updates += RunSeeds({seed, seed + 1}, kind).trainer.updates;
  }
  if (end - first < 60 || HasFailure()) return;
  EXPECT_GT(updates, 30);
}

TEST(FaultsTest, ASeedReplaysExactly) {
  for (const RunKind kind : {RunKind{}, RunKind{.changes_sizes = true}, RunKind{.trains = true},
                             RunKind{.hands_off = true, .autoscales = true}}) {
    EXPECT_EQ(RunSeeds({0, 10}, kind).digest, RunSeeds({0, 10}, kind).digest);
  }
}

TEST(FaultsTest, NothingThatAWorkerSendsCrashesTheCoordinatorOrLeaksAPage) {
  const auto [first, end] = SimulationSeeds(300);
  for (uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    RunSeeds({seed, seed + 1}, {.corrupts_messages = true,
                                .changes_sizes = seed % 2 == 1,
                                .hands_off = seed % 3 == 1,
                                .trains = seed % 5 == 1});
  }
}

}  // namespace
}  // namespace shardwell

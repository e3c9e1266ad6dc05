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

TEST(FaultsTest, ASeedReplaysExactly) {
  for (const RunKind kind : {RunKind{}, RunKind{.changes_sizes = true}}) {
    EXPECT_EQ(RunSeeds({0, 10}, kind).digest, RunSeeds({0, 10}, kind).digest);
  }
}

TEST(FaultsTest, NothingThatAWorkerSendsCrashesTheCoordinatorOrLeaksAPage) {
  const auto [first, end] = SimulationSeeds(300);
  for (uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    RunSeeds({seed, seed + 1}, {.corrupts_messages = true, .changes_sizes = seed % 2 == 1});
  }
}

}  // namespace
}  // namespace shardwell

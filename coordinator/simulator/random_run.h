// Runs random clusters under random load and random faults, and checks what must always hold. A
// seed always replays exactly.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_RANDOM_RUN_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_RANDOM_RUN_H_

#include <cstdint>
#include <utility>

#include "coordinator/simulator/size_monitor.h"
#include "coordinator/simulator/trainer.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// What a run has besides its faults.
struct RunKind {
  // Whether workers sometimes repeat or change their messages.
  bool corrupts_messages = false;
  // Whether the cluster is resized at random, its groups may shrink, and its workers' memory is
  // limited. One such run in five has no fault, and a recovery timeout of 0.
  bool changes_sizes = false;
  // Whether the cluster has prefill groups, and many prompts are new to it.
  bool hands_off = false;
  // Whether workers are added and taken away, and the groups follow them. It excludes
  // `changes_sizes`.
  bool autoscales = false;
  // Whether a Trainer uses the cluster.
  bool trains = false;
};

// Sums over many scenarios.
struct Totals {
  int64_t finished = 0;
  // The streams that were failed as poison, though they were not.
  int64_t innocent_failures = 0;
  int64_t poisons = 0;
  int64_t refused_weights = 0;
  int64_t stuck_ranks = 0;
  int64_t slow_masks = 0;
  // The streams that went on under another numerics id, and the loads that ran out of memory.
  int64_t inexact_streams = 0;
  int64_t failed_loads = 0;
  // The fetches from ranks that were gone or cut off, or that brought a damaged shard.
  int64_t failed_fetches = 0;
  // The requests whose group was lost during a hand-off, and the runs that ended with extra groups.
  int64_t broken_hand_offs = 0;
  int64_t scaled_up_runs = 0;
  SizeChanges sizes;
  TrainerTotals trainer;
  v1::ServerStatus status;
  // A digest of when each stream got its last token.
  uint64_t digest = 0;
};

// Makes a run for each seed in the half-open range, and stops at the first that fails the test.
Totals RunSeeds(std::pair<uint64_t, uint64_t> seeds, RunKind kind);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_RANDOM_RUN_H_

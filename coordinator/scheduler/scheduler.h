// Decides which sequences one group computes in each step. Schedule() gives a plan, and Commit()
// applies its result. Pages, prefix hits and the store are the CacheManager's business.
//
// Invariants:
// - A sequence has a number of known tokens and a number of computed tokens. Each step spends a
//   budget of tokens on closing the gap between them.
// - Up to two steps are in flight. A plan reserves pages for the most that its rows could write.
// - A sequence's rows in flight can be dropped at any time, since it can go on from what is
//   committed.
// - FairShare says who is served first and who is preempted first. Each sequence fits the pools
//   alone, so the one that would be preempted last can always advance.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "coordinator/scheduler/adapter_allocator.h"
#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/fair_share.h"
#include "coordinator/scheduler/mask_pace.h"
#include "coordinator/scheduler/pool_options.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/sequence_cache.h"
#include "proto/step.pb.h"

namespace shardwell {

struct SchedulerOptions {
  // The number of the group's epoch, which is written into every plan and restore.
  uint64_t epoch = 0;
  // The pools, indexed by pool, with kPrefixPool first.
  std::vector<PoolOptions> pools;
  int max_model_len = 0;
  // The most sequences that run at once. Each has one of this many slots in the workers. The
  // scheduler lowers it to what a pool of states has room for.
  int max_sequences = 0;
  // The token budget of a step. Drafts count against it.
  int max_batched_tokens = 0;
  // The most draft tokens that one row verifies.
  int max_drafts = 0;
  // Whether the ranks have a host tier, a store or both.
  bool use_store = false;
  // The number of LoRA adapters that the ranks have room for.
  int adapter_slots = 0;
};

// Running totals, for the status and the metrics.
struct SchedulerCounters {
  // The prompt tokens of the sequences that have started, leaving out forks and resumed sequences.
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  // These four count the prompt tokens that were hits, by the tier that had them.
  int64_t radix_hit_tokens = 0;
  int64_t host_hit_tokens = 0;
  int64_t peer_hit_tokens = 0;
  int64_t store_hit_tokens = 0;
  // The tokens that sequences have restored here after a prefill group had computed them.
  int64_t handed_off_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t preemptions = 0;
  // The tokens that resumed sequences had when they started here.
  int64_t resumed_tokens = 0;
  // The number of resumed tokens that no cache had, and that were computed again.
  int64_t recomputed_tokens = 0;
  // The prompts whose hit ended before their cached KV did, for want of a snapshot, and the tokens
  // that they lost by it.
  int64_t hits_cut_short = 0;
  int64_t tokens_cut_short = 0;

  SchedulerCounters& operator+=(const SchedulerCounters& other);
};

// A state machine with no clock, RPC or tensor. It is not thread-safe.
class Scheduler {
 public:
  static constexpr size_t kMaxStepsInFlight = 2;

  // The messages to send to every rank, and the masks to make.
  struct Work {
    std::optional<rank::StepPlan> step;
    std::vector<rank::Restore> restores;
    std::vector<rank::Restore> prefetches;
    // Each of these must be answered with CommitAdapter.
    std::vector<AdapterLoad> adapters;
    // No step waits for these. Each must be answered with CommitMask.
    std::vector<MaskQuery> masks;
  };

  explicit Scheduler(const SchedulerOptions& options);

  // Returns the length at which the sequence would end here, or an error if it could never fit the
  // pools.
  absl::StatusOr<int> MaxLength(const SequenceSpec& spec) const;

  // Queues a sequence. A fork, which has the same prompt as an earlier sequence (its leader), is
  // held back until the leader has computed that prompt or has ended, so that it can share the
  // pages. It fails only as MaxLength does.
  absl::Status Add(SequenceSpec spec);

  // Ends a sequence, in any state, with no further output. An unknown id is ignored.
  void Cancel(SequenceId id);

  // Cancels an open sequence, and returns a spec with which any scheduler can resume it.
  SequenceSpec Withdraw(SequenceId id);

  // Has the ranks put the blocks of a running sequence into their host tiers, if they lack them,
  // since another group is about to go on with it.
  void OfferToPeers(SequenceId id);

  // Plans what can be done next. Call it after every event, and again for as long as it gives a
  // step.
  Work Schedule();

  // Applies the result of the oldest step in flight, once every rank has confirmed it. A result
  // that does not fit that step is an error, and changes nothing.
  absl::StatusOr<std::vector<SequenceOutput>> Commit(rank::StepResult result);

  // Returns the queries that answer a request for the masks of the oldest step in flight. The
  // caller must run each, since no later query repeats its tokens. A request that does not fit that
  // step is an error.
  absl::StatusOr<std::vector<MaskQuery>> QueryMasks(const rank::MaskRequest& request);

  // Says that the step goes on without the answer to a sequence's query. The sequence then sits out
  // until CommitMask brings the first mask of that answer. An unknown id is ignored.
  void DeferRow(SequenceId id);
  // Takes the mask for a sequence's next token.
  void CommitMask(SequenceId id, std::string mask, MaskCost cost);

  // Applies a restore once every rank has answered. Each count in `restored` is the least that any
  // rank reported, and `ranks_agree` says whether all reported the same number of blocks.
  void CommitRestore(const rank::Restored& restored, bool ranks_agree = true);

  // Call this for each plan that has saves, in order, once every rank has copied them out of its
  // pools.
  void CommitExport() { cache_.EndExport(); }

  // Applies the load of an adapter once every rank has answered. Unless `loaded` is set, it returns
  // the sequences that needed the adapter, which the caller must cancel.
  std::vector<SequenceId> CommitAdapter(int slot, bool loaded);

  // Frees the cached pages that no sequence, step or save is using.
  void EvictCachedPages() { cache_.EvictCachedPages(); }

  // Checks that no page has leaked, as CacheManager::Audit does. An error is a bug in the
  // coordinator. While the scheduler is idle, a successful audit takes constant time.
  absl::Status Audit() const;

  // Returns the open sequences that have a row in a step in flight.
  std::vector<SequenceId> SequencesInFlight() const;

  // Returns the last sequence in the queue, if the queue is blocked: the last plan had tokens to
  // spare, but no slot or no pages for a waiting sequence.
  std::optional<SequenceId> LastBlockedWaiter() const;

  // Returns whether no sequence is open, and no step, save, restore or load of an adapter is under
  // way.
  bool idle() const;
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  int num_running() const { return static_cast<int>(running_.size()); }
  int num_waiting() const { return static_cast<int>(sequences_.size() - running_.size()); }
  const SchedulerOptions& options() const { return options_; }
  const SchedulerCounters& counters() const { return counters_; }
  const CacheManager& cache() const { return cache_; }
  const AdapterAllocator& adapters() const { return adapters_; }

 private:
  using Lane = FairShare::Lane;

  // What a sequence has only while it runs.
  struct RunningState {
    int slot = 0;
    // The results of the sequence's rows in earlier steps than this one are dropped.
    uint64_t first_step = 0;
    // Whether it has started in the step that is being planned.
    bool starting = false;
    // Whether a plan has given the workers the slot's SlotInit.
    bool slot_initialized = false;
    // The number of tokens whose KV is computed, as of the last committed step.
    int computed = 0;
    // The most tokens that the steps in flight could add to `computed`.
    int tokens_in_flight = 0;
    // The number of the sequence's rows in flight that sample a token.
    int sampling_rows_in_flight = 0;
    // The tokens that it could compute in the step that is being planned, and those that it has
    // got.
    int ready_tokens = 0;
    int planned_tokens = 0;
  };

  // An open sequence. It is in running_, or in the queue, or in neither while it waits for its
  // leader, for its adapter, for another sequence's blocks or for a restore.
  struct Sequence {
    Sequence(SequenceSpec initial_spec, int length_limit, size_t pools)
        : spec(std::move(initial_spec)), max_length(length_limit), cache(spec, pools) {}
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;

    int length() const { return spec.length(); }
    QueueOrder order() const { return QueueOrderOf(spec); }

    // Generated tokens are appended to `spec.tokens` as their steps are committed.
    SequenceSpec spec;
    const int max_length;
    SequenceCache cache;
    std::optional<RunningState> running;
    // The forks that are held back until this sequence has computed its prompt.
    std::vector<SequenceId> forks;
    // Whether it would be in the queue if the ranks had its adapter.
    bool awaits_adapter = false;
    MaskPace mask_pace;
    // The number of prompt tokens that were a hit. It is set when the sequence first starts.
    std::optional<int> cached_tokens;
    // The logprobs of the prompt's chunks so far, which go out with the first token.
    LogprobList prompt_logprobs;
  };

  // One sequence's share of a step.
  struct PlannedRow {
    SequenceId id;
    // The number of known tokens to compute.
    int tokens;
    // The most drafts to verify after them.
    int drafts;
    // Whether the row reaches the last known token, and so samples a new one or is pooled.
    bool samples;
  };

  struct Step {
    uint64_t number = 0;
    std::vector<PlannedRow> rows;
  };

  // What came of offering a waiting sequence a part of a step.
  enum class Admission : uint8_t {
    kLeftQueue,    // It has started, or waits for more of its prefix.
    kDoesNotFit,   // It stays in the queue, and others may overtake it.
    kAwaitsPages,  // It stays in the queue, and the pages that come free are kept for it.
  };

  // These plan a step, and are defined in schedule.cc.
  static int UncomputedTokens(const Sequence& sequence);
  static int ReadyTokens(const Sequence& sequence);
  int WantedDrafts(const Sequence& sequence) const;
  int UnplannedBudget() const;
  int ReservePages(Sequence& sequence, int tokens);
  bool PlanDecodes();
  bool ReserveNextToken(Sequence& sequence);
  std::vector<FairShare::Prefill> UnfinishedPrefills();
  int PlanPrefills(Lane lane, int budget, bool& admits, Work& work);
  std::vector<PlannedRow> FinishRows();
  void AwaitSharedPrefixes();
  void PlanPrefetches(Work& work);
  rank::StepPlan Launch(Step step);

  // These start and preempt sequences, and are defined in admission.cc.
  bool HasFreeSlot() const;
  size_t SparePagesFor(const Sequence& sequence) const;
  Admission Admit(Sequence& sequence, bool in_turn, Work& work);
  std::optional<size_t> FewestToStop(const Sequence& sequence, std::span<const SequenceId> others);
  bool Displace(std::span<const SequenceId> victims, const Sequence& sequence);
  void Preempt(Sequence& sequence);
  bool TryLeaveQueue(Sequence& sequence, Work& work);
  bool TryStart(Sequence& sequence, PageTable hit);
  const SequenceCache* LeaderWithComputedPrompt(const Sequence& sequence) const;
  void CountFirstHit(Sequence& sequence, int computed);

  // This is defined in masks.cc.
  void PlanMasksAhead(Work& work);

  // These apply results, and are defined in scheduler.cc.
  Sequence* SequenceOf(const Step& step, const PlannedRow& row);
  absl::Status CheckResult(const rank::StepResult& result);
  static void CollectPromptLogprobs(Sequence& sequence, const rank::RowResult& result);
  static SequenceOutput BeginOutput(Sequence& sequence);
  static SequenceOutput AcceptPooled(Sequence& sequence, const rank::RowResult& result);
  SequenceOutput AcceptTokens(Sequence& sequence, rank::RowResult& result);
  void Enqueue(const std::vector<SequenceId>& ids);
  void OnAdapterReady(const std::vector<SequenceId>& users);
  void StopRunning(Sequence& sequence);

  const SchedulerOptions options_;
  // No more sequences run than a step has tokens, so that every decode is in every step.
  const int num_slots_;
  // The cache outlives the sequences, which hold leases on its pages.
  CacheManager cache_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  // This holds the queue of waiting sequences.
  FairShare share_;
  AdapterAllocator adapters_;
  std::map<QueueOrder, Sequence*> running_;
  std::vector<int> free_slots_;
  std::deque<Step> in_flight_;
  uint64_t last_step_number_ = 0;
  // Whether the last plan had tokens to spare, so that any sequence in the queue lacked room.
  bool queue_is_blocked_ = false;
  SchedulerCounters counters_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_

// Decides what one group computes next. A single-threaded state machine, with no clock, RPC or
// tensor: Schedule() gives a plan, and Commit() applies its result.
//
// Invariants:
// - A sequence has tokens known and tokens computed. Each step spends a budget closing the gap.
// - Up to two steps are in flight. A plan reserves pages for the most that its rows could write.
// - A page is published only when the step that filled it is committed, and is reused only when
//   every step, export and restore that names it has ended.
// - Window layers have a pool of their own, where a sequence holds only what it still reads.
// - A page computed by a sequence that has held an inexact page is marked inexact too.
// - Sequences run in order of (priority, arrival), and the last is preempted first. Each fits the
//   pool alone, so the first can always advance.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/radix_cache.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/store_traffic.h"
#include "proto/step.pb.h"

namespace shardwell {

struct SchedulerOptions {
  uint64_t epoch = 0;
  int pages = 0;
  int max_model_len = 0;
  int max_sequences = 0;
  int max_batched_tokens = 0;
  int max_drafts = 0;
  bool use_store = false;  // The ranks have a host tier, a store or both.
  int window = 0;          // The tokens that a row reads in the window layers; 0 if there are none.
  int window_pages = 0;
};

struct SchedulerCounters {
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t radix_hit_tokens = 0;
  int64_t host_hit_tokens = 0;
  int64_t store_hit_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t preemptions = 0;
  int64_t resumed_tokens = 0;
  int64_t recomputed_tokens = 0;  // Of those.

  SchedulerCounters& operator+=(const SchedulerCounters& other);
};

class Scheduler {
 public:
  static constexpr size_t kMaxStepsInFlight = 2;

  // What to send to every rank.
  struct Work {
    std::optional<rank::StepPlan> step;
    std::vector<rank::Restore> restores;
    std::vector<rank::Restore> prefetches;
  };

  explicit Scheduler(const SchedulerOptions& options);

  // The length at which the sequence would end here, or an error if it could never fit the pool.
  absl::StatusOr<int> MaxLength(const SequenceSpec& spec) const;
  // Fails only as MaxLength does.
  absl::Status Add(SequenceSpec spec);

  // Ends a sequence, in any state, with no further output. An unknown id is ignored.
  void Cancel(SequenceId id);

  // Cancels an open sequence, and returns all that it takes to go on with it anywhere.
  SequenceSpec Withdraw(SequenceId id);

  // Call after every event, and again for as long as it gives a step.
  Work Schedule();

  // Applies the oldest step in flight, once every rank has confirmed it. A result that does not fit
  // that step is an error, and changes nothing.
  absl::StatusOr<std::vector<SequenceOutput>> Commit(rank::StepResult result);

  // For the oldest step in flight. Each query must be run. A request that does not fit that step is
  // an error.
  absl::StatusOr<std::vector<MaskQuery>> QueryMasks(const rank::MaskRequest& request);

  // Applies a restore once every rank has answered, with the least that any of them said.
  void CommitRestore(const rank::Restored& restored);

  // Call for each plan that has saves, in order, once every rank has copied them out of its pool.
  void CommitExport() { store_.EndExport(); }

  // Checks every page's reference count against its holders. Linear in the pool.
  absl::Status Audit() const;

  // How many of the sequence's first tokens the pool has.
  int CachedTokens(const SequenceSpec& spec) const;
  // The open sequences that have a row in a step in flight.
  std::vector<SequenceId> InFlight() const;
  // The last in line, if there is no slot or no page for the first.
  std::optional<SequenceId> LastKeptOut() const;

  bool idle() const;
  const SchedulerOptions& options() const { return options_; }
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(sequences_.size() - running_.size()); }
  PageCounts pages() const { return allocator_.counts(); }
  std::optional<PageCounts> window_pages() const;
  const SchedulerCounters& counters() const { return counters_; }

 private:
  using Order = std::pair<int, SequenceId>;

  // What a sequence has only while it runs.
  struct Residence {
    int slot = 0;
    bool announced = false;  // The workers have its SlotInit.
    PageTable pages;
    size_t pages_sent = 0;  // The workers' table is right up to here.
    WindowTable window;
    size_t window_sent = 0;
    size_t published = 0;       // Pages in the radix cache.
    int computed = 0;           // As committed.
    int reserved = 0;           // The most that the steps in flight could add to that.
    int sampling_rows = 0;      // Rows in flight that yield tokens.
    size_t claimed_blocks = 0;  // Others may wait for those up to here that it has yet to publish.
    bool inexact = false;
  };

  // What a waiting sequence has yet to ask of the store. The full blocks come first, since only
  // they say where its window is.
  struct StoreSearch {
    bool prefetched = false;
    bool asked_for_blocks = false;
    int window_tries = 3;
    size_t window_end = std::numeric_limits<size_t>::max();  // In blocks: one that is missing.
  };

  // Running if it has a residence; otherwise in waiting_, restoring, or waiting for another
  // sequence or its restore.
  struct Sequence {
    SequenceSpec spec;
    int max_length = 0;
    std::optional<Residence> home;
    std::vector<SequenceId> forks;  // Held back until its prompt is computed.
    KeyChain keys;
    StoreSearch search;
    int restored_tokens = 0;
    int host_tokens = 0;  // Of those.
    int inexact_tokens = 0;
    int queried_tokens = 0;            // Of its output: those that its MaskSource has been given.
    std::optional<int> cached_tokens;  // Of its first admission.
    std::vector<rank::Logprobs> prompt_logprobs;

    int length() const { return static_cast<int>(spec.tokens.size()); }
    Order order() const { return {spec.priority, spec.id}; }
  };

  struct PlannedRow {
    SequenceId id;
    int tokens;
    int drafts;
    bool samples;
  };

  // The page, in each pool, that has a sequence's last tokens.
  struct Tail {
    PageLease page;
    std::optional<PageLease> window_page;
    bool inexact = false;
  };

  struct Step {
    uint64_t number = 0;
    std::vector<PlannedRow> rows;
    std::vector<rank::PageCopy> copies;
    PageTable pinned;  // Pages that it names, and that no sequence holds for it.
  };

  // Planning, in schedule.cc.
  std::optional<PlannedRow> NextRow(const Sequence& sequence, int budget, int others) const;
  bool Reserve(Sequence& sequence, PlannedRow& row);
  bool PlanRunning(Step& step, int& budget);
  void Preempt(Sequence& sequence);
  rank::StepPlan Launch(Step step);

  // Looking for a prefix beyond the pool, in search.cc.
  enum class Search : uint8_t { kDone, kWaits, kNeedsPages };
  Search SearchBeyondPool(Sequence& sequence, PageTable& hit, Work& work);
  bool TryFollow(Sequence& sequence, size_t hit_pages);
  bool TryRestore(Sequence& sequence, PageTable& hit, Work& work);
  bool TryRestoreWindow(Sequence& sequence, PageTable& hit, size_t usable, Work& work);
  void Prefetch(Work& work);

  // Admission, in admit.cc.
  void Admit(Step& step, int& budget, Work& work);
  bool TryStart(Sequence& sequence, PageTable hit, Step& step);
  std::optional<Tail> TakeTailToCopy(const Sequence& sequence, PageTable& hit, WindowTable& window);
  void OnStart(Sequence& sequence);
  void OfferReusedBlocks(Sequence& sequence);
  void CountHit(Sequence& sequence, int computed);

  // Committing, in scheduler.cc.
  absl::Status CheckResult(const rank::StepResult& result) const;
  SequenceOutput Accept(Sequence& sequence, rank::RowResult& result);
  void Publish(Sequence& sequence);
  void Wake(const std::vector<SequenceId>& ids);
  void Evict(Sequence& sequence);
  void Retire(PageLease lease);
  absl::Status AuditPool(const PageAllocator& allocator, size_t published) const;

  const SchedulerOptions options_;
  PageAllocator allocator_;
  WindowCache windows_{options_.window_pages, options_.window};
  RadixCache cache_{allocator_, windows_};
  StoreTraffic store_{cache_, windows_};
  BlockClaims<Order> computing_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  std::map<Order, Sequence*> waiting_;
  std::map<Order, Sequence*> running_;
  std::vector<int> free_slots_;
  std::deque<Step> in_flight_;
  uint64_t last_step_ = 0;
  bool full_ = false;  // When it last planned, it had budget to spare and could admit no one.
  SchedulerCounters counters_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SCHEDULER_H_

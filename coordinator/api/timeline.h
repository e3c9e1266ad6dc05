// When the prompts of one request entered each phase, for the metrics and the request's trace.
#ifndef SHARDWELL_COORDINATOR_API_TIMELINE_H_
#define SHARDWELL_COORDINATOR_API_TIMELINE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/scheduler/phase.h"

namespace shardwell {

// Notes the times at which the engine reports phases. It is thread-safe, and its functions are
// short enough to be called under the engine's lock.
class Timeline {
 public:
  // Intervals are kept for a request's first prompts, and for the first phases of each.
  static constexpr int kMaxPrompts = 16;
  static constexpr int kMaxIntervalsPerPrompt = 32;

  // The time that a prompt spent in one phase, without a break.
  struct Interval {
    Phase phase = Phase::kQueued;
    int prompt = 0;
    std::optional<int> group;
    absl::Time begin;
    absl::Time end = absl::InfiniteFuture();
  };

  // The two parts of the wait for a first token, as vLLM defines them. The first lasts from when
  // the prompt was submitted until it first got a slot, and so includes any restore. It also
  // includes a hand-off, in which the prompt waits for a slot once more.
  struct Wait {
    absl::Duration queue;
    absl::Duration prefill;
  };

  // Unless `keeps_intervals` is set, it keeps only what WaitUntil needs.
  Timeline(int prompts, bool keeps_intervals)
      : keeps_intervals_(keeps_intervals), prompts_(prompts) {}

  // Notes that `prompt` enters `phase`. It is ignored once the prompt has ended.
  void Enter(int prompt, Phase phase, std::optional<int> group, absl::Time now);
  // Ends the last phase of `prompt`, unless it has ended.
  void End(int prompt, absl::Time now);

  // Returns how a choice of `prompt` spent the time until its first token.
  Wait WaitUntil(int prompt, absl::Time first_token) const;
  // Returns the intervals that were kept, by prompt and then by time. Every prompt must have ended.
  std::vector<Interval> intervals() const;
  // Returns the number of intervals that were beyond the limits.
  int64_t dropped_intervals() const;

 private:
  struct Prompt {
    absl::Time submitted = absl::InfiniteFuture();
    absl::Time started = absl::InfiniteFuture();
    // When a prefill group had computed it, and when the group that decodes gave it a slot.
    absl::Time prefilled = absl::InfiniteFuture();
    absl::Time taken_over = absl::InfiniteFuture();
    std::optional<Phase> phase;
    std::vector<Interval> intervals;
    bool ended = false;

    void CloseInterval(absl::Time now);
  };

  const bool keeps_intervals_;
  mutable absl::Mutex mutex_;
  std::vector<Prompt> prompts_ ABSL_GUARDED_BY(mutex_);
  int64_t dropped_intervals_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TIMELINE_H_

#include "coordinator/api/timeline.h"

#include <algorithm>

namespace shardwell {

void Timeline::Prompt::CloseInterval(absl::Time now) {
  if (intervals.empty()) return;
  Interval& last = intervals.back();
  // It is closed already if the intervals after it were dropped. `now` is before its beginning if
  // the system's clock was set back.
  last.end = std::clamp(now, last.begin, last.end);
}

void Timeline::Enter(int prompt, Phase phase, std::optional<int> group, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  Prompt& state = prompts_[prompt];
  if (state.ended) return;
  state.submitted = std::min(state.submitted, now);
  if (phase == Phase::kHandOff) state.prefilled = std::min(state.prefilled, now);
  if (phase == Phase::kPrefill || phase == Phase::kDecode) {
    state.started = std::min(state.started, now);
    if (state.prefilled <= now) state.taken_over = std::min(state.taken_over, now);
  }
  if (!keeps_intervals_ || phase == state.phase) return;
  state.phase = phase;
  state.CloseInterval(now);
  if (prompt < kMaxPrompts && state.intervals.size() < kMaxIntervalsPerPrompt) {
    state.intervals.push_back({.phase = phase, .prompt = prompt, .group = group, .begin = now});
  } else {
    ++dropped_intervals_;
  }
}

void Timeline::End(int prompt, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  prompts_[prompt].CloseInterval(now);
  prompts_[prompt].ended = true;
}

Timeline::Wait Timeline::WaitUntil(int prompt, absl::Time first_token) const {
  const absl::MutexLock lock(mutex_);
  const Prompt& state = prompts_[prompt];
  const absl::Time started = std::min(state.started, first_token);
  const absl::Duration hand_off =
      std::min(state.taken_over, first_token) - std::min(state.prefilled, first_token);
  return {.queue = started - std::min(state.submitted, started) + hand_off,
          .prefill = first_token - started - hand_off};
}

std::vector<Timeline::Interval> Timeline::intervals() const {
  const absl::MutexLock lock(mutex_);
  std::vector<Interval> all;
  for (const Prompt& prompt : prompts_)
    all.insert(all.end(), prompt.intervals.begin(), prompt.intervals.end());
  return all;
}

int64_t Timeline::dropped_intervals() const {
  const absl::MutexLock lock(mutex_);
  return dropped_intervals_;
}

}  // namespace shardwell

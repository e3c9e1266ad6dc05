// Measures the memory that a piece of work allocates on its thread, and interrupts the work.
// xgrammar can do neither by itself, and a short pattern can make it run for hours or take
// gigabytes.
#ifndef SHARDWELL_TEXT_GRAMMAR_WORK_METER_H_
#define SHARDWELL_TEXT_GRAMMAR_WORK_METER_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardwell {

// What metered work has used since it began.
struct WorkUsage {
  // The bytes allocated, less the bytes freed.
  int64_t bytes = 0;
  absl::Duration cpu_time;
};

// Returns an error if the work must stop. Its own allocations are not metered.
using WorkCheck = absl::FunctionRef<absl::Status(const WorkUsage&)>;

// Runs `work` on this thread, and returns what it used. `check` is called after every few thousand
// steps of work, and before an allocation takes the bytes 64 KiB above what it last saw; it then
// sees that allocation too. If it returns an error, so does RunMetered. Work that takes a step with
// the stack nearly full fails with INVALID_ARGUMENT.
//
// The work is stopped by a std::bad_alloc from operator new or CountWork, so it must be
// exception-safe. If it throws anything else, the error is INVALID_ARGUMENT with that exception's
// message. Calls must not nest.
absl::StatusOr<WorkUsage> RunMetered(absl::FunctionRef<void()> work, WorkCheck check);

// Counts one step of work, for a loop that allocates nothing. An allocation counts by itself.
void CountWork();

// Between these calls, which may nest, this thread's work is neither counted nor interrupted.
void PauseMeter();
void ResumeMeter();

// Pauses the meter while it lives. It is for memory that outlives the work, such as a cache's.
struct UnmeteredScope {
  UnmeteredScope() { PauseMeter(); }
  UnmeteredScope(const UnmeteredScope&) = delete;
  UnmeteredScope& operator=(const UnmeteredScope&) = delete;
  ~UnmeteredScope() { ResumeMeter(); }
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_WORK_METER_H_

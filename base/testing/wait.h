// Lets a test wait for something that offers no notification.
#ifndef SHARDWELL_BASE_TESTING_WAIT_H_
#define SHARDWELL_BASE_TESTING_WAIT_H_

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/time/clock.h"

namespace shardwell {

// Polls `done` until it is true, and crashes the test if that takes longer than `limit`.
inline void WaitUntil(absl::FunctionRef<bool()> done, absl::Duration limit = absl::Minutes(4)) {
  const absl::Time deadline = absl::Now() + limit;
  while (!done()) {
    CHECK_LT(absl::Now(), deadline);
    absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TESTING_WAIT_H_

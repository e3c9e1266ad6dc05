#include "checkpoint/hub/retry.h"

#include <algorithm>
#include <cmath>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {
namespace {

// The hub counts requests in windows of this length, so it never has reason to ask for more.
constexpr absl::Duration kMaxRequestedWait = absl::Minutes(5);
constexpr absl::Duration kMaxBackoff = absl::Seconds(30);

}  // namespace

bool Retries::WaitAfter(const absl::Status& failure) {
  if (!absl::IsUnavailable(failure) || used_ >= limit_) return false;
  const absl::Duration backoff = std::min(absl::Seconds(std::exp2(used_)), kMaxBackoff);
  const absl::Duration wait = std::min(RequestedWait(failure).value_or(backoff), kMaxRequestedWait);
  ++used_;
  LOG(WARNING) << failure.message() << "; retry " << used_ << " of " << limit_ << " in "
               << absl::ToInt64Seconds(wait) << " s";
  absl::SleepFor(wait);
  return true;
}

}  // namespace shardwell

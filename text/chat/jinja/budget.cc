// Keeps a rendering's counters in thread-local storage, so that values need no pointer to them.
#include "text/chat/jinja/budget.h"

#include <optional>

namespace shardwell::jinja {
namespace {

struct Spent {
  size_t steps = 0;
  size_t live_bytes = 0;
};

// This is set while the thread has a Budget.
thread_local std::optional<Spent> spent;

}  // namespace

Budget::Budget() { spent.emplace(); }
Budget::~Budget() { spent.reset(); }

void SpendSteps(size_t steps) {
  if (!spent) return;
  spent->steps += steps;
  if (spent->steps > kMaxSteps) Fail("it takes more than ", kMaxSteps, " steps");
}

void SpendOnText(size_t bytes) {
  if (bytes > kMaxTextBytes) Fail("a text is longer than ", kMaxTextBytes, " bytes");
  SpendSteps(bytes / kBytesPerStep);
}

MemoryCharge::MemoryCharge(size_t bytes) {
  if (!spent) return;
  if (spent->live_bytes + bytes > kMaxLiveBytes)
    Fail("it needs more than ", kMaxLiveBytes, " bytes");
  bytes_ = bytes;
  spent->live_bytes += bytes;
}

MemoryCharge::~MemoryCharge() {
  if (bytes_ > 0) spent->live_bytes -= bytes_;
}

}  // namespace shardwell::jinja

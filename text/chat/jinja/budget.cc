#include "text/chat/jinja/budget.h"

#include <optional>

namespace shardwell::jinja {
namespace {

struct Spent {
  size_t steps = 0;
  size_t live_bytes = 0;
};

thread_local std::optional<Spent> spent;

}  // namespace

Budget::Budget() { spent.emplace(); }
Budget::~Budget() { spent.reset(); }

void Spend(size_t steps) {
  if (!spent) return;
  spent->steps += steps;
  if (spent->steps > kMaxSteps) Fail("it takes more than ", kMaxSteps, " steps");
}

void SpendOnText(size_t bytes) {
  if (bytes > kMaxTextBytes) Fail("a text is longer than ", kMaxTextBytes, " bytes");
  Spend(bytes / kBytesPerStep);
}

Charge::Charge(size_t bytes) {
  if (!spent) return;
  if (spent->live_bytes + bytes > kMaxLiveBytes)
    Fail("it needs more than ", kMaxLiveBytes, " bytes");
  spent->live_bytes += bytes_ = bytes;
}

Charge::~Charge() {
  if (bytes_ > 0) spent->live_bytes -= bytes_;
}

}  // namespace shardwell::jinja

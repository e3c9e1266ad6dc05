// Busy-waiting, for waits that are usually too short to be worth sleeping.
#ifndef SHARDWELL_KERNELS_CPU_SPIN_H_
#define SHARDWELL_KERNELS_CPU_SPIN_H_

#include <chrono>
#include <thread>

#include "hwy/cache_control.h"

namespace shardwell::cpu {

// Waits without sleeping until `ready()` is true, or returns false after about a millisecond. A
// step has hundreds of waits that last microseconds, whereas waking a sleeping thread takes tens of
// microseconds. After a short while it yields between checks, since the thread that it waits for
// may need this core.
template <typename Ready>
bool SpinUntil(const Ready& ready) {
  constexpr int kPauses = 256;
  for (int i = 0; i < kPauses; ++i) {
    if (ready()) return true;
    hwy::Pause();
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_SPIN_H_

// Makes ThreadSanitizer usable with the prebuilt libraries, which were compiled without it. This
// file is linked into each test of --config=tsan.
//
// The sanitizer cannot see Abseil's locks, and would report every access under one as a race. So
// the definitions here replace the library's. They poll, which is slow but simple.
#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

// These libraries build tables on first use, and publish them by uninstrumented atomics. A
// status counts its references likewise. The last owner of a shared_ptr takes a shortcut that
// libstdc++ leaves out if it sees the sanitizer, which .bazelrc hides from it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libabsl_strerror.so\n"
         "called_from_lib:libcrypto.so\n"
         "called_from_lib:libprotobuf.so\n"
         "race:absl::*::Status*::Unref\n"
         "race_top:std::_Sp_counted_base<*>::_M_release\n";
}

namespace absl {
ABSL_NAMESPACE_BEGIN
namespace {

using synchronization_internal::KernelTimeout;

constexpr intptr_t kHeld = 8;  // The bit that the library's AssertHeld looks for.

// Sleeps briefly and returns true, or returns false at once if the timeout has expired.
bool SleepUnlessExpired(KernelTimeout timeout) {
  if (timeout.has_timeout() && timeout.MakeAbsNanos() <= GetCurrentTimeNanos()) return false;
  SleepFor(Microseconds(500));
  return true;
}

bool AwaitFlag(const std::atomic<bool>& flag, KernelTimeout timeout) {
  while (!flag.load(std::memory_order_acquire)) {
    if (!SleepUnlessExpired(timeout)) return false;
  }
  return true;
}

}  // namespace

// NOLINTBEGIN(clang-diagnostic-thread-safety-analysis): these are the locks themselves.
bool Mutex::try_lock() { return mu_.exchange(kHeld, std::memory_order_acquire) == 0; }

void Mutex::lock() {
  while (!try_lock()) std::this_thread::yield();
}

void Mutex::unlock() { mu_.store(0, std::memory_order_release); }
void Mutex::lock_shared() { lock(); }
void Mutex::unlock_shared() { unlock(); }

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  for (bool in_time = true; in_time && !cond.Eval(); lock()) {
    unlock();
    in_time = SleepUnlessExpired(t);
  }
  return cond.Eval();
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool /*write*/) {
  lock();
  return AwaitCommon(cond, t);
}

// The counter is relaxed because a signal must not order memory accesses. Only the mutex does that.
bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  const intptr_t seen = cv_.load(std::memory_order_relaxed);
  mutex->unlock();
  bool in_time = true;
  while (in_time && cv_.load(std::memory_order_relaxed) == seen) in_time = SleepUnlessExpired(t);
  mutex->lock();
  return !in_time;
}
// NOLINTEND(clang-diagnostic-thread-safety-analysis)

void CondVar::Signal() { SignalAll(); }
void CondVar::SignalAll() { cv_.fetch_add(1, std::memory_order_relaxed); }

Notification::~Notification() = default;
void Notification::Notify() { notified_yet_.store(true, std::memory_order_release); }
void Notification::WaitForNotification() const { AwaitFlag(notified_yet_, KernelTimeout::Never()); }

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return AwaitFlag(notified_yet_, KernelTimeout(timeout));
}

bool Notification::WaitForNotificationWithDeadline(Time deadline) const {
  return AwaitFlag(notified_yet_, KernelTimeout(deadline));
}

ABSL_NAMESPACE_END
}  // namespace absl

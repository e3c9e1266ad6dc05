// Implements the meter by replacing the program's operator new and operator delete. On a thread
// that runs no metered work, they only read a thread-local pointer and call malloc or free.
#include "text/grammar/work_meter.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <new>

namespace shardwell {
namespace {

constexpr int64_t kStepsBetweenChecks = 4096;
constexpr int64_t kBytesBetweenChecks = 64 << 10;
// An allocation counts as one step, and one more for filling each run of this many bytes.
constexpr int64_t kBytesPerStep = 256;

absl::Duration ThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

// Returns the lowest address of this thread's stack that work may use, or zero if it is unknown.
// Work gets three quarters of the stack, but no more than it gets of the usual 8 MiB.
uintptr_t FindStackLimit() {
  constexpr size_t kMaxBytes = 6 << 20;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(lowest) + size - std::min(size / 4 * 3, kMaxBytes);
}

// The state of one call to RunMetered.
struct Meter {
  // Counts a step that is about to allocate `size` bytes, and throws if the work must stop.
  void Step(size_t size) {
    constexpr size_t kMoreThanAnyMachineHas = size_t{1} << 56;
    const auto wanted = static_cast<int64_t>(std::min(size, kMoreThanAnyMachineHas));
    steps_left -= 1 + wanted / kBytesPerStep;
    if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < stack_limit) OnFullStack();
    if (steps_left <= 0 || bytes + wanted > checked_bytes + kBytesBetweenChecks) Check(wanted);
  }

  void OnFullStack() {
    ++pauses;
    if (status.ok()) status = absl::InvalidArgumentError("its parts are nested too deeply");
    --pauses;
    steps_left = 0;
  }

  void Check(int64_t wanted) {
    // A second exception would end the process.
    if (std::uncaught_exceptions() > 0) return;
    ++pauses;
    if (status.ok()) status = check({bytes + wanted, ThreadCpuTime() - start});
    --pauses;
    // The work may catch the exception and go on, so it is thrown again at the next check.
    steps_left = kStepsBetweenChecks;
    if (!status.ok()) throw std::bad_alloc();
    checked_bytes = bytes + wanted;
  }

  const WorkCheck check;
  const uintptr_t stack_limit;
  const absl::Duration start = ThreadCpuTime();
  int64_t bytes = 0;
  int64_t checked_bytes = 0;
  int64_t steps_left = kStepsBetweenChecks;
  int pauses = 0;
  absl::Status status;
};

constinit thread_local Meter* thread_meter = nullptr;

Meter* RunningMeter() {
  return thread_meter != nullptr && thread_meter->pauses == 0 ? thread_meter : nullptr;
}

// Returns what a block takes from the heap, with its header.
int64_t HeapBytes(void* block) {
  return static_cast<int64_t>(malloc_usable_size(block) + sizeof(size_t));
}

// NOLINTBEGIN(*-no-malloc)
void* Allocate(size_t size) {
  Meter* meter = RunningMeter();
  if (meter != nullptr) meter->Step(size);
  void* block = nullptr;
  while ((block = std::malloc(std::max<size_t>(size, 1))) == nullptr) {
    const std::new_handler handler = std::get_new_handler();
    if (handler == nullptr) throw std::bad_alloc();
    handler();
  }
  if (meter != nullptr) meter->bytes += HeapBytes(block);
  return block;
}

void Free(void* block) {
  Meter* meter = RunningMeter();
  if (meter != nullptr && block != nullptr) meter->bytes -= HeapBytes(block);
  std::free(block);
}
// NOLINTEND(*-no-malloc)

void* AllocateOrNull(size_t size) noexcept {
  try {
    return Allocate(size);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

absl::StatusOr<WorkUsage> RunMetered(absl::FunctionRef<void()> work, WorkCheck check) {
  thread_local const uintptr_t stack_limit = FindStackLimit();
  Meter meter{check, stack_limit};
  absl::Status thrown;
  try {
    thread_meter = &meter;
    work();
    thread_meter = nullptr;
  } catch (const std::bad_alloc&) {
    thread_meter = nullptr;
    thrown = absl::ResourceExhaustedError("the server is out of memory; try again later");
  } catch (const std::exception& error) {
    thread_meter = nullptr;
    thrown = absl::InvalidArgumentError(error.what());
  }
  if (!meter.status.ok()) return meter.status;
  if (!thrown.ok()) return thrown;
  return WorkUsage{meter.bytes, ThreadCpuTime() - meter.start};
}

void CountWork() {
  if (Meter* meter = RunningMeter()) meter->Step(0);
}

void PauseMeter() {
  if (thread_meter != nullptr) ++thread_meter->pauses;
}

void ResumeMeter() {
  if (thread_meter != nullptr) --thread_meter->pauses;
}

}  // namespace shardwell

// The standard library builds the other forms on the first two, but a sanitizer's runtime does not.
// NOLINTBEGIN(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
void* operator new(size_t size) { return shardwell::Allocate(size); }
void operator delete(void* block) noexcept { shardwell::Free(block); }
void* operator new[](size_t size) { return shardwell::Allocate(size); }
void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return shardwell::AllocateOrNull(size);
}
void* operator new[](size_t size, const std::nothrow_t&) noexcept {
  return shardwell::AllocateOrNull(size);
}
void operator delete[](void* block) noexcept { shardwell::Free(block); }
void operator delete(void* block, size_t) noexcept { shardwell::Free(block); }
void operator delete[](void* block, size_t) noexcept { shardwell::Free(block); }
void operator delete(void* block, const std::nothrow_t&) noexcept { shardwell::Free(block); }
void operator delete[](void* block, const std::nothrow_t&) noexcept { shardwell::Free(block); }
// NOLINTEND(readability-named-parameter,readability-inconsistent-declaration-parameter-name)

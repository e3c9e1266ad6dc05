// Emulated device memory and pinned memory. Each allocation is a mapping of its own, so that
// mprotect can make the host fault on device memory.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <utility>

#include "absl/log/check.h"
#include "base/types.h"
#include "kernels/cuda/runtime/emulator/emulator.h"

namespace shardwell::cuda::emulator {
namespace {

constexpr size_t kAlignment = 256;  // This is the alignment that cudaMalloc gives.
constexpr uintptr_t kLowestHostAddress = uintptr_t{1} << 45;

struct Region {
  size_t bytes;
  bool pinned;
};

// The live allocations, by their start address. GlobalMutex guards the map.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): without memory, a test may just end.
auto& regions = *new std::map<std::byte*, Region, std::less<>>();

// Whether all of them are readable. GlobalMutex guards it too.
bool all_readable = false;

size_t OsPageSize() { return sysconf(_SC_PAGESIZE); }

}  // namespace

Buffer AllocateMemory(size_t bytes, bool pinned, const std::function<void()>& on_free) {
  const size_t mapped = RoundUp(bytes, OsPageSize());
  auto* start = static_cast<std::byte*>(mmap(nullptr, mapped + OsPageSize(), PROT_NONE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  PCHECK(start != MAP_FAILED);
  if (pinned) PCHECK(mprotect(start, mapped, PROT_READ | PROT_WRITE) == 0);
  const absl::MutexLock lock(GlobalMutex());
  regions[start] = {mapped, pinned};
  all_readable = false;
  // The buffer lies at the end of its mapping, so that an overrun reaches the guard page.
  return {start + mapped - RoundUp(bytes, kAlignment), [=](void* /*data*/) {
            CHECK(!IsThisThreadCapturing()) << "memory was freed during a capture";
            const absl::MutexLock held(GlobalMutex());
            RunAllStreams();
            regions.erase(start);
            munmap(start, mapped + OsPageSize());
            if (on_free) on_free();
          }};
}

void SetDeviceMemoryReadable(bool readable) {
  if (readable && all_readable) return;
  all_readable = readable;
  for (const auto& [start, region] : regions) {
    if (region.pinned) continue;
    PCHECK(mprotect(start, region.bytes, readable ? PROT_READ | PROT_WRITE : PROT_NONE) == 0);
  }
}

bool IsPageableHostMemory(const void* address) {
  const auto* at = static_cast<const std::byte*>(address);
  if (auto next = regions.upper_bound(at); next != regions.begin()) {
    const auto& [start, region] = *--next;
    if (at <= start + region.bytes) return false;
  }
  // `address` may be any word of a kernel's arguments. A pair of small integers can look like an
  // address in a sanitizer's shadow memory or its reserve, so low addresses do not count.
  if (reinterpret_cast<uintptr_t>(at) < kLowestHostAddress) return false;
  unsigned char resident = 0;
  const std::byte* page = at - reinterpret_cast<uintptr_t>(at) % OsPageSize();
  return mincore(const_cast<std::byte*>(page), 1, &resident) == 0 && (resident & 1) != 0;
}

}  // namespace shardwell::cuda::emulator

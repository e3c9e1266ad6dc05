#include "kernels/host_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "base/status.h"

namespace shardwell {
namespace {

absl::StatusOr<Buffer> Map(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes of memory"));
  }
  return Buffer(data, [bytes](void* mapped) { munmap(mapped, bytes); });
}

}  // namespace

absl::StatusOr<Buffer> AllocateHost(size_t bytes) {
  constexpr size_t kSmallBytes = size_t{64} << 10;
  constexpr std::align_val_t kCacheLine{64};
  if (bytes > kSmallBytes) return Map(bytes);
  void* data = operator new(bytes, kCacheLine);
  std::fill_n(static_cast<char*>(data), bytes, 0);
  return Buffer(data, [](void* small) { operator delete(small, kCacheLine); });
}

absl::StatusOr<Buffer> AllocateHugeHost(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  ASSIGN_OR_RETURN(const Buffer mapping, Map(bytes + kHugePage));
  const auto address = reinterpret_cast<uintptr_t>(mapping.get());
  void* aligned = static_cast<char*>(mapping.get()) + (RoundUp(address, kHugePage) - address);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return Buffer(mapping, aligned);
}

}  // namespace shardwell

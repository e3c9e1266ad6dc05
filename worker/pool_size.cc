#include "worker/pool_size.h"

#include <algorithm>
#include <vector>

#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/host_collective.h"
#include "worker/kv_binding.h"

namespace shardwell {
namespace {

constexpr int64_t kMaxPages = int64_t{1} << 22;
// These are taken only after the pool has been made. The first is for page tables, the buffers
// that move pages, and the kernels that cuBLASLt has yet to load.
constexpr int64_t kOtherBytes = int64_t{256} << 20;
constexpr int64_t kGraphBytes = int64_t{512} << 20;
constexpr int64_t kCollectiveBytes = int64_t{1} << 30;

absl::StatusOr<int64_t> HostPoolBytes(const PoolBudget& budget) {
  const auto memory = static_cast<int64_t>(UsableMemoryBytes());
  if (budget.given_bytes > memory) {
    return Invalid("--kv-cache-memory-bytes must be at most this host's memory (", memory, ")");
  }
  if (budget.given_bytes > 0) return budget.given_bytes;
  // The ranks may all be on this host. Half of what their weights leave is for KV, up to a quarter
  // of all memory, and no more than the longest sequences could fill.
  const int64_t share = memory / budget.ranks;
  const int64_t bytes = std::clamp((share - budget.weight_bytes) / 2, share / 16, share / 4);
  const int64_t pages =
      int64_t{budget.limits.sequences} * CeilDiv(budget.limits.length, kPageTokens);
  return std::min(bytes / budget.page_bytes, pages) * budget.page_bytes;
}

// Runs as many tokens as a step may have, on this rank alone, and measures before it cleans up.
// They all share one page, since the result is not used.
absl::StatusOr<DeviceMemory> Profile(BatchLimits limits, Backend& backend, Decoder& decoder) {
  limits.length = limits.tokens;
  limits.sequences = 1;
  const std::vector<uint32_t> pages(CeilDiv(limits.tokens, kPageTokens));
  const std::vector<TokenId> tokens(limits.tokens);
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  ASSIGN_OR_RETURN(const auto pool, backend.CreateKvPool(decoder.kv_shape(), 1));
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, limits));
  binding.Bind({{{pages, 0, tokens}}});
  decoder.Plan(binding.runs());
  RETURN_IF_ERROR(decoder.Forward(binding.view(), *pool, *alone));
  RETURN_IF_ERROR(decoder.Logits(binding.view().positions, decoder.logit_rows(), *alone).status());
  RETURN_IF_ERROR(backend.Await());
  return backend.accelerator()->Memory();
}

absl::StatusOr<int64_t> DevicePoolBytes(const PoolBudget& budget, Backend& backend,
                                        Decoder& decoder) {
  ASSIGN_OR_RETURN(const DeviceMemory memory, Profile(budget.limits, backend, decoder));
  if (budget.given_bytes > 0) return budget.given_bytes;
  const int64_t reserve =
      kOtherBytes + (budget.graphs ? kGraphBytes : 0) + (budget.ranks > 1 ? kCollectiveBytes : 0);
  const auto allowed =
      static_cast<int64_t>(budget.gpu_utilization * static_cast<double>(memory.total));
  const int64_t bytes = std::min(allowed - memory.used, memory.free) - reserve;
  if (bytes >= budget.page_bytes) return bytes;
  return absl::FailedPreconditionError(absl::StrCat(
      "no GPU memory is left for the KV pool: the rank needs ", (memory.used + reserve) >> 20,
      " MiB without it, --gpu-memory-utilization ", budget.gpu_utilization, " allows ",
      allowed >> 20, " MiB, and ", (memory.used + memory.free) >> 20,
      " MiB were free; raise that flag or --tensor-parallel-size, or lower "
      "--max-num-batched-tokens"));
}

}  // namespace

absl::StatusOr<int> PoolPages(const PoolBudget& budget, Backend& backend, Decoder& decoder) {
  ASSIGN_OR_RETURN(const int64_t bytes, backend.accelerator() != nullptr
                                            ? DevicePoolBytes(budget, backend, decoder)
                                            : HostPoolBytes(budget));
  if (bytes < budget.page_bytes) {
    return Invalid("--kv-cache-memory-bytes must be at least one page (", budget.page_bytes, ")");
  }
  return static_cast<int>(std::min(bytes / budget.page_bytes, kMaxPages));
}

}  // namespace shardwell

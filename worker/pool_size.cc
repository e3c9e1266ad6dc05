#include "worker/pool_size.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/host.h"
#include "base/limits.h"
#include "base/status.h"
#include "kernels/accelerator.h"
#include "kernels/cpu/host_collective.h"
#include "worker/step/kv_binding.h"

namespace shardwell {
namespace {

// A GPU needs this much more after the pool has been made. The first is for page tables, the
// buffers that move pages, and the kernels that cuBLASLt has yet to load.
constexpr int64_t kOtherBytes = int64_t{256} << 20;
constexpr int64_t kGraphBytes = int64_t{512} << 20;
constexpr int64_t kCollectiveBytes = int64_t{1} << 30;

// Returns the bytes of one page in every pool.
int64_t PageSetBytes(const PoolBudget& budget) {
  int64_t bytes = 0;
  for (const PoolNeeds& pool : budget.pools) bytes += pool.page_bytes;
  return bytes;
}

// Returns the bytes for all pools together, when they are in host memory.
absl::StatusOr<int64_t> HostPoolBytes(const PoolBudget& budget, int64_t weight_bytes) {
  const auto memory = static_cast<int64_t>(UsableMemoryBytes());
  if (budget.given_bytes > memory) {
    return Invalid("--kv-cache-memory-bytes must be at most this host's memory (", memory, ")");
  }
  if (budget.given_bytes > 0) return budget.given_bytes;
  // The ranks may all be on this host. Half of what a rank's weights leave of its share is for KV,
  // up to a quarter of that share, and no more than the longest sequences could fill. A rank's
  // share is at most what its process may map.
  const auto share =
      static_cast<int64_t>(std::min<uint64_t>(memory / budget.host_ranks, ProcessMemoryLimit()));
  const int64_t bytes = std::clamp((share - weight_bytes) / 2, share / 16, share / 4);
  const int64_t max_pages =
      int64_t{budget.limits.sequences} * CeilDiv(budget.limits.length, kPageTokens);
  return std::min(bytes / PageSetBytes(budget), max_pages) * PageSetBytes(budget);
}

// Runs a step of `tokens` tokens on this rank alone, and measures the device's memory before it
// frees anything. All the tokens share one page, since the result is not used.
absl::StatusOr<DeviceMemory> MemoryDuringLargestStep(int tokens, Backend& backend,
                                                     Decoder& decoder) {
  ASSIGN_OR_RETURN(const KvCache cache,
                   KvCache::Create(backend, decoder.cache_shares(), /*pages=*/1));
  const std::vector pages(cache.pool_count(), std::vector<uint32_t>(CeilDiv(tokens, kPageTokens)));
  const std::vector<TokenId> ids(tokens);
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, {.sequences = 1, .tokens = tokens, .length = tokens},
                                   cache.pool_count()));
  binding.Bind({{{.pages = pages, .tokens = ids}}});
  decoder.Plan(binding.runs());
  RETURN_IF_ERROR(decoder.Forward({backend, *alone, cache, binding.view(), binding.page_tables()}));
  RETURN_IF_ERROR(decoder.Logits(nullptr, decoder.max_logit_rows(), *alone).status());
  if (MtpModule* mtp = decoder.mtp()) {
    // The module has no KV at position 0.
    binding.Bind({{{.pages = pages, .past_length = 1, .tokens = std::span(ids).subspan(1)}}});
    mtp->Plan(binding.runs());
    RETURN_IF_ERROR(mtp->Forward({backend, *alone, cache, binding.view(), binding.page_tables()}));
    RETURN_IF_ERROR(mtp->Logits(decoder.max_logit_rows(), *alone).status());
  }
  RETURN_IF_ERROR(backend.Await());
  return backend.accelerator().Memory();
}

// Returns the bytes for all pools together, when they are in a GPU's memory.
absl::StatusOr<int64_t> DevicePoolBytes(const PoolBudget& budget, Backend& backend,
                                        Decoder& decoder) {
  ASSIGN_OR_RETURN(const DeviceMemory memory,
                   MemoryDuringLargestStep(budget.limits.tokens, backend, decoder));
  if (budget.given_bytes > 0) return budget.given_bytes;
  const int64_t reserve =
      kOtherBytes + (budget.graphs ? kGraphBytes : 0) + (budget.ranks > 1 ? kCollectiveBytes : 0);
  const auto allowed =
      static_cast<int64_t>(budget.gpu_utilization * static_cast<double>(memory.total));
  const int64_t bytes = std::min(allowed - memory.used, memory.free) - reserve;
  if (bytes >= PageSetBytes(budget)) return bytes;
  return absl::FailedPreconditionError(absl::StrCat(
      "no GPU memory is left for the KV pool: the rank needs ", (memory.used + reserve) >> 20,
      " MiB without it, --gpu-memory-utilization ", budget.gpu_utilization, " allows ",
      allowed >> 20, " MiB, and ", (memory.used + memory.free) >> 20,
      " MiB were free; raise that flag or --tensor-parallel-size, or lower "
      "--max-num-batched-tokens"));
}

// Divides `bytes` between the prefix pool and a pool of sliding windows. They hold at least a page
// of each.
//
// A short sequence needs as many window pages as prefix pages, and a long one far fewer. In most
// models a window page is much the larger, so having a few prefix pages for each window page costs
// short sequences little. The prefix pool then grows to hold the longest sequence, up to half of
// the bytes, as long as the window pool can still hold one sequence's window and one step.
std::vector<int> DivideWithWindowPool(const PoolNeeds& prefix, const PoolNeeds& sliding,
                                      const BatchLimits& limits, int64_t bytes) {
  constexpr int64_t kMaxPagesPerWindowPage = 4;
  int64_t pages = bytes / (prefix.page_bytes + sliding.page_bytes);
  const int64_t min_window_pages =
      CeilDiv(sliding.window + kBlockTokens + limits.tokens, kPageTokens);
  if (pages > min_window_pages) {
    const int64_t ratio =
        std::clamp<int64_t>(limits.length / sliding.window, 1, kMaxPagesPerWindowPage);
    const int64_t by_ratio = ratio * (bytes / (ratio * prefix.page_bytes + sliding.page_bytes));
    const int64_t for_longest =
        std::min<int64_t>(CeilDiv(limits.length, kPageTokens), bytes / 2 / prefix.page_bytes);
    const int64_t most = (bytes - min_window_pages * sliding.page_bytes) / prefix.page_bytes;
    pages = std::min(most, std::max(by_ratio, for_longest));
  }
  pages = std::min<int64_t>(pages, kMaxPoolPages);
  const int64_t window_pages = (bytes - pages * prefix.page_bytes) / sliding.page_bytes;
  return {static_cast<int>(pages), static_cast<int>(std::min(window_pages, pages))};
}

}  // namespace

std::vector<PoolNeeds> PoolNeedsOf(const Decoder& decoder, const Backend& backend) {
  std::vector<PoolNeeds> pools(PoolCount(decoder.cache_shares()));
  for (const auto& [cache_class, shape] : decoder.cache_shares()) {
    PoolNeeds& pool = pools[cache_class.pool];
    pool.retention = cache_class.retention;
    pool.page_bytes += static_cast<int64_t>(backend.PageBytes(shape));
    if (cache_class.retention == Retention::kLastWindow) {
      // After a hit, the token that is repeated for the MTP module looks one token further back.
      pool.window = cache_class.window + (decoder.mtp() != nullptr ? 1 : 0);
    }
  }
  return pools;
}

absl::StatusOr<std::vector<int>> ChoosePoolSizes(const PoolBudget& budget, Backend& backend,
                                                 Decoder& decoder) {
  ASSIGN_OR_RETURN(const int64_t bytes, backend.traits().has_device_memory
                                            ? DevicePoolBytes(budget, backend, decoder)
                                            : HostPoolBytes(budget, decoder.weight_bytes()));
  if (bytes < PageSetBytes(budget)) {
    return Invalid("--kv-cache-memory-bytes must be at least one page (", PageSetBytes(budget),
                   ")");
  }
  const PoolNeeds& prefix = budget.pools[kPrefixPool];
  if (budget.pools.size() == 1) {
    return std::vector{
        static_cast<int>(std::min<int64_t>(bytes / prefix.page_bytes, kMaxPoolPages))};
  }
  CHECK(budget.pools.size() == 2 && budget.pools[1].retention == Retention::kLastWindow);
  return DivideWithWindowPool(prefix, budget.pools[1], budget.limits, bytes);
}

}  // namespace shardwell

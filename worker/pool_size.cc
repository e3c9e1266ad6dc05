#include "worker/pool_size.h"

#include <algorithm>
#include <vector>

#include "base/host.h"
#include "base/limits.h"
#include "base/status.h"
#include "kernels/cpu/host_collective.h"
#include "worker/step/kv_binding.h"

namespace shardwell {
namespace {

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
  const int64_t share = memory / budget.host_ranks;
  const int64_t bytes = std::clamp((share - budget.weight_bytes) / 2, share / 16, share / 4);
  const int64_t pages =
      int64_t{budget.limits.sequences} * CeilDiv(budget.limits.length, kPageTokens);
  return std::min(bytes / budget.both_pages(), pages) * budget.both_pages();
}

// Runs as many tokens as a step may have, on this rank alone, and measures before it cleans up.
// They all share one page, since the result is not used.
absl::StatusOr<DeviceMemory> Profile(BatchLimits limits, Backend& backend, Decoder& decoder) {
  limits.length = limits.tokens;
  limits.sequences = 1;
  const std::vector<uint32_t> pages(CeilDiv(limits.tokens, kPageTokens));
  const std::vector<TokenId> tokens(limits.tokens);
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  ASSIGN_OR_RETURN(const KvPools pools, CreateKvPools(backend, decoder.kv_shapes(), 1, 1));
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, limits, /*has_window=*/true));
  binding.Bind({{{pages, 0, tokens, pages}}});
  decoder.Plan(binding.runs());
  RETURN_IF_ERROR(decoder.Forward({binding.view(), pools, *alone}));
  RETURN_IF_ERROR(decoder.Logits(nullptr, decoder.logit_rows(), *alone).status());
  if (decoder.has_head()) {
    // A head has no row at position 0.
    binding.Bind({{{pages, 1, std::span(tokens).subspan(1), pages}}});
    decoder.PlanDraft(binding.runs(), {});
    RETURN_IF_ERROR(decoder.Draft({binding.view(), pools, *alone}));
    RETURN_IF_ERROR(decoder.DraftLogits(decoder.logit_rows(), *alone).status());
  }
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
  if (bytes >= budget.both_pages()) return bytes;
  return absl::FailedPreconditionError(absl::StrCat(
      "no GPU memory is left for the KV pool: the rank needs ", (memory.used + reserve) >> 20,
      " MiB without it, --gpu-memory-utilization ", budget.gpu_utilization, " allows ",
      allowed >> 20, " MiB, and ", (memory.used + memory.free) >> 20,
      " MiB were free; raise that flag or --tensor-parallel-size, or lower "
      "--max-num-batched-tokens"));
}

// Divides `bytes`, which hold at least a page of each kind.
//
// Short sequences need as many window pages as others, and long ones far fewer. Window pages are
// mostly the larger by far, so a few full pages for each cost the short ones little. The longest
// sequence then gets what it needs, up to half the bytes, if that leaves it a window to work in.
PoolSizes DividePool(const PoolBudget& budget, int64_t bytes) {
  constexpr int64_t kMostPerWindowPage = 4;
  int64_t pages = bytes / budget.both_pages();
  if (budget.window == 0) return {static_cast<int>(std::min<int64_t>(pages, kMaxPoolPages))};
  const int64_t working = CeilDiv(budget.window + kBlockTokens + budget.limits.tokens, kPageTokens);
  if (pages > working) {
    const int64_t ratio =
        std::clamp<int64_t>(budget.limits.length / budget.window, 1, kMostPerWindowPage);
    const int64_t most = (bytes - working * budget.window_page_bytes) / budget.page_bytes;
    const int64_t wanted = ratio * (bytes / (ratio * budget.page_bytes + budget.window_page_bytes));
    const int64_t longest = CeilDiv(budget.limits.length, kPageTokens);
    pages = std::min(most, std::max(wanted, std::min(longest, bytes / 2 / budget.page_bytes)));
  }
  pages = std::min<int64_t>(pages, kMaxPoolPages);
  const int64_t window_pages = (bytes - pages * budget.page_bytes) / budget.window_page_bytes;
  return {static_cast<int>(pages), static_cast<int>(std::min(window_pages, pages))};
}

}  // namespace

absl::StatusOr<PoolSizes> PoolPages(const PoolBudget& budget, Backend& backend, Decoder& decoder) {
  ASSIGN_OR_RETURN(const int64_t bytes, backend.accelerator() != nullptr
                                            ? DevicePoolBytes(budget, backend, decoder)
                                            : HostPoolBytes(budget));
  if (bytes < budget.both_pages()) {
    return Invalid("--kv-cache-memory-bytes must be at least one page (", budget.both_pages(), ")");
  }
  return DividePool(budget, bytes);
}

}  // namespace shardwell

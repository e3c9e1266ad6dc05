#include "worker/pool_size.h"

#include <algorithm>

#include "base/host.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cpu/host_collective.h"
#include "worker/step/kv_binding.h"

namespace shardwell {
namespace {

// A GPU needs this much more after the pool has been made. The first is for page tables, the
// buffers that move pages, and the kernels that cuBLASLt has yet to load.
constexpr int64_t kOtherBytes = int64_t{256} << 20;
constexpr int64_t kGraphBytes = int64_t{512} << 20;
constexpr int64_t kCollectiveBytes = int64_t{1} << 30;

// Returns the bytes for all pools together, when they are in host memory.
absl::StatusOr<int64_t> HostPoolBytes(const PoolBudget& budget, int64_t weight_bytes) {
  const auto memory = static_cast<int64_t>(UsableMemoryBytes());
  if (budget.given_bytes > memory) {
    return Invalid("--kv-cache-memory-bytes must be at most this host's memory (", memory, ")");
  }
  if (budget.given_bytes > 0) return budget.given_bytes;
  // The ranks may all be on this host. A rank's share is at most what its process may map.
  const auto share =
      static_cast<int64_t>(std::min<uint64_t>(memory / budget.host_ranks, ProcessMemoryLimit()));
  return DefaultHostPoolBytes(budget.demand, share, weight_bytes);
}

int64_t AllowedBytes(float utilization, const DeviceMemory& memory) {
  return static_cast<int64_t>(utilization * static_cast<double>(memory.total));
}

// Returns the bytes for all pools together, when they are in a GPU's memory.
absl::StatusOr<int64_t> DevicePoolBytes(const PoolBudget& budget, const DeviceMemory& memory) {
  if (budget.given_bytes > 0) return budget.given_bytes;
  const int64_t reserve = ReservedDeviceBytes(budget, budget.ranks);
  const int64_t allowed = AllowedBytes(budget.gpu_utilization, memory);
  const int64_t bytes = std::min(allowed - memory.used, memory.free) - reserve;
  if (bytes >= budget.demand.MinBytes()) return bytes;
  return absl::ResourceExhaustedError(absl::StrCat(
      "no GPU memory is left for the KV pool", budget.demand.has_states() ? " and the states" : "",
      ": the rank needs ", (memory.used + reserve) >> 20,
      " MiB without it, --gpu-memory-utilization ", budget.gpu_utilization, " allows ",
      allowed >> 20, " MiB, and ", (memory.used + memory.free) >> 20,
      " MiB were free; raise that flag or --tensor-parallel-size, or lower "
      "--max-num-batched-tokens"));
}

}  // namespace

std::vector<PoolNeeds> PoolNeedsOf(const Decoder& decoder, const Backend& backend,
                                   const Sharding& sharding) {
  std::vector<PoolNeeds> pools(PoolCount(decoder.cache_shares()));
  for (KvCache::Share share : decoder.cache_shares()) {
    const CacheClass& cache_class = share.cache_class;
    share.shape.heads = sharding.ShareOf(cache_class).heads.size();
    PoolNeeds& pool = pools[cache_class.pool];
    pool.retention = cache_class.retention;
    pool.page_bytes += static_cast<int64_t>(share.PageBytes(backend));
    if (cache_class.retention == Retention::kLastWindow) {
      // After a hit, the token that is repeated for the MTP module looks one token further back.
      pool.window = cache_class.window + (decoder.mtp() != nullptr ? 1 : 0);
    }
  }
  return pools;
}

PoolBudget PoolBudgetOf(const rank::Assign& assign, const Decoder& decoder, const Backend& backend,
                        const BatchLimits& limits, bool graphs) {
  const int graph_sets = decoder.adapters() != nullptr ? 2 : 1;
  return {.demand = {PoolNeedsOf(decoder, backend, decoder.sharding()), limits.sequences,
                     limits.tokens, limits.length, assign.state_memory_fraction()},
          .ranks = decoder.sharding().size,
          .given_bytes = assign.kv_cache_bytes(),
          .gpu_utilization = assign.gpu_memory_utilization(),
          .graph_sets = graphs ? graph_sets : 0};
}

// All the tokens share one page, since the result is not used.
absl::StatusOr<DeviceMemory> MemoryDuringLargestStep(int tokens, Backend& backend,
                                                     Decoder& decoder) {
  ASSIGN_OR_RETURN(const KvCache cache,
                   KvCache::Create(backend, decoder.cache_shares(), /*pages=*/1));
  const std::vector pages(cache.paged_pool_count(),
                          std::vector<uint32_t>(CeilDiv(tokens, kPageTokens)));
  const std::vector<TokenId> ids(tokens);
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, {.sequences = 1, .tokens = tokens, .length = tokens},
                                   cache.paged_pool_count()));
  binding.Bind({{{.pages = pages, .tokens = ids}}});
  decoder.Plan(binding.runs());
  RETURN_IF_ERROR(decoder.Forward({backend, *alone, cache, binding.view(), binding.page_tables()}));
  if (Pooler* pooler = decoder.pooler()) {
    RETURN_IF_ERROR(pooler->Finish({pooler->max_rows(), decoder.config().hidden_size}).status());
  } else {
    RETURN_IF_ERROR(decoder.Logits(nullptr, decoder.max_logit_rows(), *alone).status());
  }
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

int64_t DeviceBytesAfterPools(const PoolBudget& budget, int ranks) {
  return kOtherBytes + budget.graph_sets * kGraphBytes + (ranks > 1 ? kCollectiveBytes : 0);
}

int64_t ReservedDeviceBytes(const PoolBudget& budget, int ranks) {
  return budget.given_bytes > 0 ? 0 : DeviceBytesAfterPools(budget, ranks);
}

absl::StatusOr<std::vector<int>> ChoosePoolSizes(const PoolBudget& budget, int64_t weight_bytes,
                                                 const std::optional<DeviceMemory>& device) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   device ? DevicePoolBytes(budget, *device) : HostPoolBytes(budget, weight_bytes));
  const PoolDemand& demand = budget.demand;
  if (bytes >= demand.MinBytes()) return DivideAmongPools(demand, bytes);
  if (!demand.has_states()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "--kv-cache-memory-bytes must be at least one page (", demand.MinBytes(), ")"));
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "the model's recurrent state does not fit: a rank needs ", kMinStates, " states of ",
      FormatBytes(demand.pools.back().page_bytes), " and a page of KV, and its pools have ",
      FormatBytes(bytes), "; raise --kv-cache-memory-bytes to at least ", demand.MinBytes(),
      ", or raise --tensor-parallel-size"));
}

absl::Status DescribeMemory(const rank::Assign& assign, Backend& backend,
                            rank::Prepared& prepared) {
  if (!backend.traits().has_device_memory) {
    const uint64_t memory = UsableMemoryBytes();
    prepared.set_host_memory_bytes(static_cast<int64_t>(memory));
    prepared.set_memory_bytes(static_cast<int64_t>(std::min(memory, ProcessMemoryLimit())));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const DeviceMemory memory, backend.accelerator().Memory());
  const float utilization = assign.kv_cache_bytes() > 0 ? 1 : assign.gpu_memory_utilization();
  prepared.set_memory_bytes(std::min(AllowedBytes(utilization, memory), memory.used + memory.free));
  return absl::OkStatus();
}

}  // namespace shardwell

// Takes a group's ranks through the stages of Rank::Load that decide the size of their pools.
#include "worker/memory_plan.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <set>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/runtime/counting_runtime.h"
#include "worker/assign_options.h"
#include "worker/device.h"
#include "worker/pool_size.h"

namespace shardwell {
namespace {

// Rank 0 has the widest share of every dimension. Another rank can take more memory only if its
// query heads read more KV heads, or if its columns begin inside a group of quantised weights,
// which makes the groups smaller. This returns those properties of a rank.
std::vector<int> KindOfRank(const ModelConfig& config, const Sharding& sharding) {
  std::vector<int> kind;
  for (const CacheClass& cache_class : CacheClassesOf(config)) {
    kind.push_back(sharding.ShareOf(cache_class).heads.size());
  }
  if (!sharding.cuts_between_groups) return kind;
  for (const int width :
       {config.intermediate_size, config.expert_size, config.shared_expert_size}) {
    if (width > 0) kind.push_back(std::gcd(sharding.MlpShare(width).begin, kMaxGroupSize));
  }
  for (const AttentionConfig& attention : config.attention) {
    kind.push_back(std::gcd(sharding.query_heads.begin * attention.head_dim, kMaxGroupSize));
  }
  return kind;
}

// A real rank learns that a pool of a given size does not fit only when an allocation fails.
absl::Status CheckGivenPool(int64_t given_bytes, int64_t free_bytes) {
  if (given_bytes == 0 || given_bytes <= free_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("--kv-cache-memory-bytes asks for ", FormatBytes(given_bytes),
                   ", and the rank leaves ", FormatBytes(std::max<int64_t>(free_bytes, 0)),
                   "; lower it, or raise --tensor-parallel-size"));
}

absl::StatusOr<MemoryPlan> PlanRank(const rank::Assign& assign, const ModelSource& source,
                                    const Sharding& sharding, bool graphs, Backend& backend) {
  const BackendTraits traits = backend.traits();
  const BatchLimits limits = BufferLimitsOf(assign, source.config, traits);
  Decoder decoder(source.config, sharding, backend, DecoderOptionsOf(assign));
  RETURN_IF_ERROR(
      decoder.Load({*source.weights, source.mtp_weights.get()}, WeightFormatOf(assign, traits)));
  RETURN_IF_ERROR(decoder.Allocate(KvDTypeOf(assign), limits));
  ASSIGN_OR_RETURN(const DeviceMemory memory,
                   MemoryDuringLargestStep(limits.tokens, backend, decoder));

  const PoolBudget budget = PoolBudgetOf(assign, decoder, backend, limits, graphs);
  MemoryPlan plan{.weight_bytes = decoder.weight_bytes(),
                  .working_bytes = memory.used - decoder.weight_bytes(),
                  .reserved_bytes = DeviceBytesAfterPools(budget, sharding.size)};
  const absl::StatusOr<std::vector<int>> pages = ChoosePoolSizes(budget, plan.weight_bytes, memory);
  plan.fits = pages.status();
  plan.fits.Update(CheckGivenPool(budget.given_bytes, memory.free - plan.reserved_bytes));
  for (size_t i = 0; i < budget.demand.pools.size(); ++i) {
    plan.pools.push_back({budget.demand.pools[i], plan.fits.ok() ? (*pages)[i] : 0});
  }
  return plan;
}

void AddRank(const MemoryPlan& rank, MemoryPlan& group) {
  group.weight_bytes = std::max(group.weight_bytes, rank.weight_bytes);
  group.working_bytes = std::max(group.working_bytes, rank.working_bytes);
  group.fits.Update(rank.fits);
  for (size_t i = 0; i < group.pools.size(); ++i) {
    PlannedPool& pool = group.pools[i];
    pool.needs.page_bytes = std::max(pool.needs.page_bytes, rank.pools[i].needs.page_bytes);
    pool.pages = std::min(pool.pages, rank.pools[i].pages);
  }
}

}  // namespace

// A large model has tens of thousands of matrices, so only the first rank of each kind is loaded.
absl::StatusOr<MemoryPlan> PlanMemory(const rank::Assign& assign, const ModelSource& source,
                                      const PlannedGpu& gpu, int size) {
  const std::unique_ptr<cuda::Runtime> runtime = cuda::MakeCountingRuntime(gpu.memory_bytes);
  const ComputeOptions compute = ComputeOptionsOf(assign, source.config);
  std::set<std::vector<int>> kinds;
  MemoryPlan group;
  std::unique_ptr<Backend> backend;
  for (int rank = 0; rank < size; ++rank) {
    if (backend == nullptr) {
      ASSIGN_OR_RETURN(backend, OpenGpu(*runtime, /*ordinal=*/0, /*threads=*/1, compute));
    }
    const Sharding sharding = ShardingOf(assign, source.config, backend->traits(), rank, size);
    if (!kinds.insert(KindOfRank(source.config, sharding)).second) continue;
    ASSIGN_OR_RETURN(const MemoryPlan own,
                     PlanRank(assign, source, sharding, gpu.graphs, *backend));
    if (rank == 0) group = own;
    AddRank(own, group);
    backend.reset();  // A backend may keep buffers that suit its rank's matrices.
  }
  return group;
}

}  // namespace shardwell

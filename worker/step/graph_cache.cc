#include "worker/step/graph_cache.h"

#include <utility>
#include <vector>

#include "base/status.h"

namespace shardwell {

absl::Status GraphCache::Capture(GpuKvBinding& binding, int tokens, QueuePass pass, View result) {
  // Up to here there are buckets with and without padding, and replaying them takes little time.
  constexpr int kLargestComparedBucket = 4;
  for (const int bucket : binding.BucketsUpTo(tokens)) {
    if (bucket < binding.bucket()) continue;
    binding.PadTo(bucket);
    BatchView batch = binding.view();
    batch.tokens = bucket;
    RETURN_IF_ERROR(pass(batch));
    RETURN_IF_ERROR(backend_.Await());
    ASSIGN_OR_RETURN(auto graph, backend_.accelerator().Capture([&] { return pass(batch); }));
    if (bucket <= kLargestComparedBucket) RETURN_IF_ERROR(CompareReplay(*graph, result));
    graphs_[KeyOf(binding, bucket)] = std::move(graph);
  }
  return absl::OkStatus();
}

absl::Status GraphCache::CompareReplay(Graph& graph, View result) {
  const size_t bytes = result.rows * result.stride * SizeOf(result.dtype);
  std::vector<std::byte> eager(bytes);
  std::vector<std::byte> replayed(bytes);
  RETURN_IF_ERROR(backend_.Download(result.data, eager.data(), bytes));
  backend_.Upload(replayed.data(), result.data, bytes);
  graph.Replay();
  RETURN_IF_ERROR(backend_.Download(result.data, replayed.data(), bytes));
  if (replayed == eager) return absl::OkStatus();
  return absl::DataLossError("a step's graph gives other results than its eager pass");
}

absl::Status GraphCache::Run(const GpuKvBinding& binding, QueuePass pass) {
  const auto it = graphs_.find(KeyOf(binding, binding.bucket()));
  if (it == graphs_.end()) return pass(binding.view());
  it->second->Replay();
  return absl::OkStatus();
}

}  // namespace shardwell

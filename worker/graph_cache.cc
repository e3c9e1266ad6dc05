#include "worker/graph_cache.h"

#include <utility>

#include "absl/log/log.h"

namespace shardwell {

absl::Status GraphCache::Run(const GpuKvBinding& binding, Pass pass) {
  BatchView batch = binding.view();
  if (accelerator_ == nullptr || binding.bucket() == 0) return pass(batch);
  // Also after a failure: the other ranks' collectives are this size.
  batch.tokens = binding.bucket();
  const auto [it, is_new] = graphs_.try_emplace({&binding, batch.tokens, batch.single_tokens});
  std::unique_ptr<Graph>& graph = it->second;
  if (graph == nullptr && !is_new && !failed_) {
    auto captured = accelerator_->Capture([&] { return pass(batch); });
    if (absl::IsAborted(captured.status())) return captured.status();
    // A peer may have died just now. Only the second time running is it put down to the capture.
    const bool lost_peer = absl::IsUnavailable(captured.status());
    if (!std::exchange(lost_peer_, lost_peer) && lost_peer) return captured.status();
    failed_ = !captured.ok();
    LOG_IF(WARNING, failed_) << "running without CUDA graphs, as under --enforce-eager: "
                             << captured.status().message();
    if (!failed_) graph = *std::move(captured);
  }
  if (graph == nullptr) return pass(batch);
  graph->Replay();
  ++replays_;
  return absl::OkStatus();
}

}  // namespace shardwell

#include "worker/step/step_context.h"

#include <vector>

#include "base/status.h"

namespace shardwell {

absl::Status StepContext::Run(const GpuKvBinding& binding, Collective& collective,
                              Forward forward) {
  return graphs.Run(binding, [&](const BatchView& batch) {
    return forward({backend, collective, cache, batch, binding.page_tables()});
  });
}

void StepContext::BindPlaceholder(GpuKvBinding& binding, Range positions,
                                  int32_t adapter_slot) const {
  const std::vector<std::vector<uint32_t>> pages(cache.paged_pool_count(),
                                                 std::vector<uint32_t>(1));
  const std::vector<TokenId> tokens(positions.size());
  const BoundSequence sequence{.pages = pages,
                               .past_length = positions.begin,
                               .tokens = tokens,
                               .stored = positions.size(),
                               .adapter_slot = adapter_slot};
  binding.Bind({&sequence, 1});
}

absl::Status StepContext::Capture(GpuKvBinding& binding, int max_tokens, Collective& collective,
                                  Forward forward) {
  const auto queue_pass = [&](const BatchView& batch) {
    return forward({backend, collective, cache, batch, binding.page_tables()});
  };
  const View result = decoder.hidden_states().OfPass(binding.view().tokens);
  RETURN_IF_ERROR(graphs.Capture(binding, max_tokens, queue_pass, result));
  binding.Unbind();
  return absl::OkStatus();
}

}  // namespace shardwell

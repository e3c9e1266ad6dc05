// The token masks of a choice whose request has TokenRules.
#ifndef SHARDWELL_COORDINATOR_API_RESTRICTED_MASKS_H_
#define SHARDWELL_COORDINATOR_API_RESTRICTED_MASKS_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "base/types.h"
#include "coordinator/api/token_rules.h"
#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// Follows one choice's output, and allows the tokens that both its request's rules and its grammar
// allow. It is thread-safe.
class RestrictedMasks {
 public:
  // `prompt` is the index of the choice's prompt. `grammar` is null if the request has none.
  RestrictedMasks(std::shared_ptr<const TokenRules> rules, int prompt, MaskSource grammar);

  // This is a MaskSource. Tokens of `output` that an earlier call has passed are skipped.
  std::vector<std::string> Masks(int first, std::span<const TokenId> output,
                                 std::span<const TokenId> drafts);

  // Returns an error once the output has come to where no token is left.
  absl::Status status() const;

 private:
  const std::shared_ptr<const TokenRules> rules_;
  const MaskSource grammar_;
  mutable absl::Mutex mutex_;
  TokenRules::Progress progress_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_RESTRICTED_MASKS_H_

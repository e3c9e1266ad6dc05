// Cuts a prompt to the length that `truncate_prompt_tokens` and `truncation_side` ask for.
#ifndef SHARDWELL_COORDINATOR_API_TRUNCATION_H_
#define SHARDWELL_COORDINATOR_API_TRUNCATION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/memory_budget.h"
#include "base/types.h"
#include "coordinator/api/served_model.h"

namespace shardwell {

// Which of a prompt's tokens are kept. By default all are.
struct Truncation {
  // Checks a request's two fields. A `kept` of -1 means `longest`.
  static absl::StatusOr<Truncation> Read(std::optional<int> kept, v1::TruncationSide side,
                                         int longest);

  std::span<const TokenId> Apply(std::span<const TokenId> prompt) const {
    const size_t count = std::min(kept, prompt.size());
    return keeps_first ? prompt.first(count) : prompt.last(count);
  }

  size_t kept = SIZE_MAX;
  // Whether the prompt loses its end. Otherwise it loses its start.
  bool keeps_first = false;
};

// Returns the ids of `text` that `truncation` keeps, and otherwise works like EncodeText. As in
// transformers, only the text is cut: the special tokens that the tokenizer adds, such as BOS, stay
// and count towards the length, unless they alone exceed it.
absl::StatusOr<std::vector<TokenId>> EncodeTruncated(std::string_view text, EncodeOptions options,
                                                     const Truncation& truncation,
                                                     const ServedModel& model,
                                                     MemoryReservation& memory);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TRUNCATION_H_

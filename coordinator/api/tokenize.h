// Converts between text and token ids, within a request's memory.
#ifndef SHARDWELL_COORDINATOR_API_TOKENIZE_H_
#define SHARDWELL_COORDINATOR_API_TOKENIZE_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/memory_budget.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Returns the ids of `text`. It grows `memory` by what the tokenizer needs for as long as that
// runs, and afterwards by the ids.
absl::StatusOr<std::vector<TokenId>> EncodeText(std::string_view text, EncodeOptions options,
                                                const ServedModel& model,
                                                MemoryReservation& memory);

// These two answer the requests of the same names. They leave `memory` at what the response needs
// until it has been sent.

// Returns the token ids of a text or a chat, and for a chat also its rendered prompt.
absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request,
                                              const ServedModel& model, MemoryReservation& memory);
// Returns the text of token ids, special tokens included.
absl::StatusOr<v1::DetokenizeResponse> Detokenize(const v1::DetokenizeRequest& request,
                                                  const ServedModel& model,
                                                  MemoryReservation& memory);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TOKENIZE_H_

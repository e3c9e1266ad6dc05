// Checks of a request's fields. Errors are INVALID_ARGUMENT, and name the field.
#ifndef SHARDWELL_COORDINATOR_API_CHECKS_H_
#define SHARDWELL_COORDINATOR_API_CHECKS_H_

#include <algorithm>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "coordinator/api/served_model.h"

namespace shardwell {

// Checks that `value` is from `low` to `high`, inclusive. NaN fails.
template <typename T>
absl::Status CheckRange(std::string_view field, T value, std::type_identity_t<T> low,
                        std::type_identity_t<T> high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return InvalidField(field, "must be ", low, " to ", high, ", not ", value);
}

// Checks that `size` is at most `limit`. `unit` says in the error what was counted.
inline absl::Status CheckSize(std::string_view field, size_t size, size_t limit,
                              std::string_view unit) {
  if (size <= limit) return absl::OkStatus();
  return InvalidField(field, "has ", size, " ", unit, "; the limit is ", limit);
}

// Checks that `id` names a token that both the model and its tokenizer have.
inline absl::Status CheckTokenId(std::string_view field, int64_t id, const ServedModel& model) {
  if (id >= 0 && id < model.info.vocab_size() &&
      !std::ranges::binary_search(model.unused_ids, id)) {
    return absl::OkStatus();
  }
  return InvalidField(field, "has token id ", id, ", which is not in the vocabulary (0 to ",
                      model.info.vocab_size() - 1, ")");
}

// Checks each of `ids` with CheckTokenId, and appends it to `out`.
template <typename Ids>
absl::Status AppendTokenIds(std::string_view field, const Ids& ids, const ServedModel& model,
                            std::vector<TokenId>& out) {
  for (const int64_t id : ids) {
    RETURN_IF_ERROR(CheckTokenId(field, id, model));
    out.push_back(static_cast<TokenId>(id));
  }
  return absl::OkStatus();
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_CHECKS_H_

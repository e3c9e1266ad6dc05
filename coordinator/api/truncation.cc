#include "coordinator/api/truncation.h"

#include <utility>

#include "base/status.h"
#include "coordinator/api/tokenize.h"

namespace shardwell {

absl::StatusOr<Truncation> Truncation::Read(std::optional<int> kept, v1::TruncationSide side,
                                            int longest) {
  if (!v1::TruncationSide_IsValid(side))
    return InvalidField("truncation_side", "must be left or right");
  if (!kept) return Truncation();
  if (*kept == -1) kept = longest;
  if (*kept <= 0) return InvalidField("truncate_prompt_tokens", "must be positive, or -1");
  return Truncation{.kept = static_cast<size_t>(*kept),
                    .keeps_first = side == v1::TRUNCATION_SIDE_RIGHT};
}

absl::StatusOr<std::vector<TokenId>> EncodeTruncated(std::string_view text, EncodeOptions options,
                                                     const Truncation& truncation,
                                                     const ServedModel& model,
                                                     MemoryReservation& memory) {
  // A text that would be cut is then too long even so.
  if (truncation.kept > options.max_tokens)
    return EncodeText(text, std::move(options), model, memory);

  ASSIGN_OR_RETURN(std::vector<TokenId> special, EncodeText("", options, model, memory));
  if (special.size() > truncation.kept) special.clear();
  if (!special.empty()) options.add_special_tokens = false;
  size_t& text_tokens = truncation.keeps_first ? options.keep_first : options.keep_last;
  text_tokens = truncation.kept - special.size();
  ASSIGN_OR_RETURN(std::vector<TokenId> ids, EncodeText(text, std::move(options), model, memory));
  if (special.empty()) return ids;
  special.insert(special.begin() + model.tokenizer->prefix_size(), ids.begin(), ids.end());
  return special;
}

}  // namespace shardwell

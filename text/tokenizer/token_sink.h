// The last stage of encoding, which collects the ids within the caller's limits.
#ifndef SHARDWELL_TEXT_TOKENIZER_TOKEN_SINK_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKEN_SINK_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"
#include "text/tokenizer/scratch.h"

namespace shardwell {

// Once a text is known to have too many tokens, or all the wanted ones are in hand, Add and Expect
// return an error. That unwinds the earlier stages, and Finish then turns it into the result that
// EncodeOptions describes.
class TokenSink {
 public:
  // The limits are those of EncodeOptions.
  TokenSink(size_t max_tokens, size_t keep_first, size_t keep_last, ScratchMeter& meter)
      : max_tokens_(std::min(keep_first, keep_last) <= max_tokens ? SIZE_MAX : max_tokens),
        keep_first_(keep_first),
        keep_last_(keep_last),
        ids_(meter) {}

  absl::Status Add(std::span<const TokenId> ids);
  // Notes that at least `count` more tokens will come.
  absl::Status Expect(size_t count) { return count <= room() ? absl::OkStatus() : Overflow(); }
  // Returns how many more tokens the text may have.
  size_t room() const { return max_tokens_ - count_; }

  // Returns the result of encoding, given the `status` with which the earlier stages ended.
  absl::StatusOr<std::vector<TokenId>> Finish(const absl::Status& status);

 private:
  absl::Status Overflow();
  void DropAllButLast();

  const size_t max_tokens_;
  const size_t keep_first_;
  const size_t keep_last_;
  Scratch<std::vector<TokenId>> ids_;
  // The number of ids that were added, including those that have been dropped.
  size_t count_ = 0;
  bool overflowed_ = false;
  bool has_enough_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKEN_SINK_H_

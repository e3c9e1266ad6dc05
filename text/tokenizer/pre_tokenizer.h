// The stage of the tokenizer that splits text into words. BPE never merges across words.
#ifndef SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// The `pre_tokenizer` of tokenizer.json. It supports ByteLevel, Split, Digits, Metaspace, and
// sequences of them. It is immutable, and so thread-safe.
class PreTokenizer {
 public:
  using Words = std::vector<std::string>;
  // A step appends the words of `piece` to `out`. `starts_text` is as in Split.
  using Step = std::function<absl::Status(std::string_view piece, bool starts_text, Words& out)>;

  // Reads the stage. If `json` is null, each text is one word.
  static absl::StatusOr<PreTokenizer> FromJson(const Json* json);

  // Returns the words of `text`, which must not be empty. `starts_text` says whether `text` is at
  // the very start of the tokenizer's input.
  absl::StatusOr<Words> Split(std::string_view text, bool starts_text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#ifndef SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// The `pre_tokenizer` of tokenizer.json: ByteLevel, Split, Digits, Metaspace, and sequences of
// them.
class PreTokenizer {
 public:
  using Words = std::vector<std::string>;
  // Appends the words of one piece. The flag says whether the piece starts the whole text.
  using Step = std::function<absl::Status(std::string_view, bool, Words&)>;

  // `json` is null where the file has none.
  static absl::StatusOr<PreTokenizer> FromJson(const Json* json);

  // The words that BPE then merges within. `text` is not empty.
  absl::StatusOr<Words> Split(std::string_view text, bool starts_text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

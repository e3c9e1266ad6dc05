// The stage of the tokenizer that rewrites text before it is split into words.
#ifndef SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// The `normalizer` of tokenizer.json. It supports NFC, NFD, NFKC, NFKD, Prepend, Replace, and
// sequences of them. It is immutable, and so thread-safe.
class Normalizer {
 public:
  using Step = std::function<absl::Status(std::string&)>;

  // Reads the stage. If `json` is null, the normalizer changes nothing.
  static absl::StatusOr<Normalizer> FromJson(const Json* json);

  // Normalizes `text`, which must be valid UTF-8, in place.
  absl::Status Apply(std::string& text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

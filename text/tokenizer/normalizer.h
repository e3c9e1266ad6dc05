// The stage of the tokenizer that rewrites text before it is split into words.
#ifndef SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

#include <functional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "text/tokenizer/scratch.h"

namespace shardwell {

// The `normalizer` of tokenizer.json. It supports NFC, NFD, NFKC, NFKD, Prepend, Replace, and
// sequences of them. It is immutable, and so thread-safe.
class Normalizer {
 public:
  struct Step {
    // Writes the rewritten `text` to `out`, which is empty.
    std::function<absl::Status(std::string_view text, ScratchMeter& meter, ScratchText& out)> apply;
    // Whether it only adds to the start of a text.
    bool prepends = false;
    // See Normalizer::is_local.
    bool is_local = true;
  };

  // Reads the stage. If `json` is null, the normalizer changes nothing.
  static absl::StatusOr<Normalizer> FromJson(const Json* json);

  // Normalizes `text`, which must be valid UTF-8, and returns what `use` returns for the result.
  // If `is_excerpt` is set, nothing is prepended.
  absl::Status Apply(std::string_view text, bool is_excerpt, ScratchMeter& meter,
                     absl::FunctionRef<absl::Status(std::string_view)> use) const;

  // Returns whether normalizing a text in excerpts gives the characters that normalizing it whole
  // does, in some order, but for the few that would have been composed across each cut.
  bool is_local() const;

 private:
  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

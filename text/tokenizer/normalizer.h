#ifndef SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// The `normalizer` of tokenizer.json: NFC, NFD, NFKC, NFKD, Prepend, Replace, and sequences of
// them.
class Normalizer {
 public:
  using Step = std::function<absl::Status(std::string&)>;

  // `json` is null where the file has none.
  static absl::StatusOr<Normalizer> FromJson(const Json* json);

  absl::Status Apply(std::string& text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_NORMALIZER_H_

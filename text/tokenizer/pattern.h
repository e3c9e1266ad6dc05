#ifndef SHARDWELL_TEXT_TOKENIZER_PATTERN_H_
#define SHARDWELL_TEXT_TOKENIZER_PATTERN_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

struct pcre2_real_code_8;

namespace shardwell {

// A tokenizer's regular expression or literal, on PCRE2. Cheap to copy, and thread-safe.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // `expression` is in the dialect of `tokenizers`, which is Oniguruma's.
  static absl::StatusOr<Pattern> Regex(std::string_view expression);
  static absl::StatusOr<Pattern> Literal(std::string_view text);
  // From the `pattern` member of a component of tokenizer.json.
  static absl::StatusOr<Pattern> FromComponent(const Json& component);

  // The matches that are not empty, in order. `text` must be valid UTF-8.
  absl::StatusOr<std::vector<Match>> FindAll(std::string_view text) const;

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view source, bool literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PATTERN_H_

// The patterns of tokenizer.json, matched with PCRE2.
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

// A compiled regular expression or literal string. It is cheap to copy, and thread-safe.
class Pattern {
 public:
  // The byte offsets of a match. `end` is exclusive.
  struct Match {
    size_t begin;
    size_t end;
  };

  // Compiles `expression`, which is in Oniguruma's dialect, as `tokenizers` uses.
  static absl::StatusOr<Pattern> Regex(std::string_view expression);
  // Compiles a pattern that matches exactly `text`, which must not be empty.
  static absl::StatusOr<Pattern> Literal(std::string_view text);
  // Compiles the `pattern` member of a component of tokenizer.json.
  static absl::StatusOr<Pattern> FromComponent(const Json& component);

  // Returns the non-empty matches in order. `text` must be valid UTF-8.
  absl::StatusOr<std::vector<Match>> FindAll(std::string_view text) const;

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view source, bool literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PATTERN_H_

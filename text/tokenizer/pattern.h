// The patterns of tokenizer.json, matched with PCRE2.
#ifndef SHARDWELL_TEXT_TOKENIZER_PATTERN_H_
#define SHARDWELL_TEXT_TOKENIZER_PATTERN_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "text/tokenizer/scratch.h"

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

  // Calls `visit` for each non-empty match in order, until it returns an error. `text` must be
  // valid UTF-8. `visit` may match other patterns.
  absl::Status ForEachMatch(std::string_view text, ScratchMeter& meter,
                            absl::FunctionRef<absl::Status(Match)> visit) const;

  // Returns whether this is a literal string of one character.
  bool is_one_character() const { return is_one_character_; }

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view source, bool literal);

  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_one_character_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PATTERN_H_

// What transformers reads about a tokenizer from the files beside tokenizer.json. Fine-tunes often
// record their new tokens, and their end-of-sequence token, only there.
#ifndef SHARDWELL_TEXT_TOKENIZER_TOKENIZER_CONFIG_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKENIZER_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "base/types.h"

namespace shardwell {

// An added token, as a file describes it. added_tokens.h explains the options.
struct TokenDefinition {
  // Reads a token that is written as its text, or as an object. `special` is the default.
  static absl::StatusOr<TokenDefinition> FromJson(const Json& json, bool special);

  std::string content;
  bool special = false;
  // Whether the token is matched after normalization. By default, all but special tokens are.
  std::optional<bool> normalized;
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

struct TokenizerConfig {
  // The contents of the three files. Each is null if there is no such file.
  struct Files {
    const Json& tokenizer_config;
    const Json& special_tokens_map;
    const Json& added_tokens;
  };

  // Returns whether a tokenizer_config.json is so old that the other two files count.
  static bool NeedsLegacyFiles(const Json& tokenizer_config);

  // Errors name the file. `use_class` says whether the file's `tokenizer_class` counts.
  static absl::StatusOr<TokenizerConfig> Read(const Files& files, bool use_class);

  // Tokens to add, by the ids that the files give them. A token that is new takes the next free id
  // whatever the files say, as it does in transformers.
  std::map<TokenId, TokenDefinition> added_tokens;
  // Whether `added_tokens` comes from added_tokens.json, over which tokenizer.json has precedence.
  bool has_legacy_tokens = false;
  // Whether a token of `added_tokens` takes the place of the one that tokenizer.json adds under the
  // same id. It does for the classes that transformers builds from the vocabulary alone.
  bool replaces_added_tokens = false;
  // Tokens such as the BOS, which are added in this order unless they have been added already.
  std::vector<TokenDefinition> special_tokens;
  // The text of each special token that has a name, such as `bos_token`.
  std::map<std::string, std::string> named_tokens;
  // Whether the text of a special token is encoded as ordinary text.
  bool split_special_tokens = false;
  // If this is not empty, it is the Metaspace `prepend_scheme` of a SentencePiece tokenizer. That
  // replaces the normalizer and the pre-tokenizer of tokenizer.json.
  std::string prepend_scheme;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKENIZER_CONFIG_H_

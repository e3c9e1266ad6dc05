// Converts text to token ids, and gives each token's bytes. Detokenizer decodes a stream of tokens.
#ifndef SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"

namespace shardwell {

class TextEncoder;
struct TokenizerConfig;

// The size of the largest tokenizer.json that is read.
inline constexpr size_t kMaxTokenizerBytes = size_t{256} << 20;

// Options that bound the work and the memory of Tokenizer::Encode.
struct EncodeOptions {
  // Whether to add the tokens that the post-processor puts around a text, such as BOS.
  bool add_special_tokens = false;
  // If the text has more tokens than this, Encode stops as early as it can tell, and returns at
  // least `max_tokens` + 1 ids whose values do not matter. It has no effect if `keep_first` or
  // `keep_last` cuts the ids to this many or fewer.
  size_t max_tokens = SIZE_MAX;
  // Only this many of the first ids are returned, and Encode stops once it has them.
  size_t keep_first = SIZE_MAX;
  // Only this many of the last ids are returned. The rest are never all held at once. Set at most
  // one of `keep_first` and `keep_last`.
  size_t keep_last = SIZE_MAX;
  // If this is set, it is called before Encode's own memory, which is its scratch and the ids,
  // grows beyond about 256 KiB, and again as it grows substantially. It is given the total that
  // Encode will then hold. An error ends Encode with that error.
  std::function<absl::Status(size_t bytes)> reserve_memory;
};

// A BPE tokenizer that gives the same ids as Hugging Face's `tokenizers`. The truncation and
// padding settings of tokenizer.json are ignored. It is cheap to move, and thread-safe.
class Tokenizer {
 public:
  // Reads the text of a tokenizer.json. The error for an unsupported component names it.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view json);
  // Also applies what the files beside tokenizer.json say, as transformers' AutoTokenizer does.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view json, const TokenizerConfig& config);

  // Returns the tokens of `text`, in nearly linear time, or an error if it is not valid UTF-8.
  // `add_special_tokens` adds the tokens that the post-processor puts around a text, such as BOS.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens) const;
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text,
                                              const EncodeOptions& options) const;

  // Returns how many tokens `add_special_tokens` puts before a text.
  size_t prefix_size() const;

  // Returns one more than the highest id. Some lower ids may have no token.
  int size() const { return static_cast<int>(entries_.size()); }
  bool Has(TokenId id) const { return id >= 0 && id < size() && entries_[id].present; }
  bool IsSpecial(TokenId id) const { return Has(id) && entries_[id].special; }

  // Returns the bytes that the token adds to a text, which need not be whole characters. They are
  // empty for an unknown id.
  std::string_view BytesOf(TokenId id) const {
    return Has(id) ? std::string_view(entries_[id].bytes) : std::string_view();
  }

  // Returns whether decoding drops the space that encoding put at the very start of a text.
  bool strips_first_space() const { return strips_first_space_; }

  // Returns the id of the config's `eos_token`, if it names one that is in the vocabulary.
  std::optional<TokenId> eos_id() const { return eos_id_; }

 private:
  struct Entry {
    std::string bytes;
    bool present = false;
    bool special = false;
  };
  class Builder;

  std::shared_ptr<const TextEncoder> encoder_;
  // The entries are indexed by token id.
  std::vector<Entry> entries_;
  bool strips_first_space_ = false;
  std::optional<TokenId> eos_id_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_

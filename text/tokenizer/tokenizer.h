#ifndef SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"

namespace shardwell {

inline constexpr size_t kMaxTokenizerBytes = size_t{256} << 20;

// A BPE tokenizer.json, giving the ids that Hugging Face's `tokenizers` gives. The file's
// truncation and padding settings are ignored. Cheap to move, and thread-safe.
class Tokenizer {
 public:
  // Refuses, by name, any component that it does not implement.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view json);

  // `add_special_tokens` adds what the post-processor puts around a text, such as BOS. Takes time
  // near-linear in the text, which must be valid UTF-8.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens) const;

  // How many tokens `add_special_tokens` puts before a text.
  size_t prefix_size() const;

  // One more than the highest id.
  int size() const { return static_cast<int>(entries_.size()); }
  bool Has(TokenId id) const { return id >= 0 && id < size() && entries_[id].present; }
  bool IsSpecial(TokenId id) const { return Has(id) && entries_[id].special; }

  // What the token adds to a text: not always whole characters. Empty for an unknown id.
  std::string_view BytesOf(TokenId id) const {
    return Has(id) ? std::string_view(entries_[id].bytes) : std::string_view();
  }

  // Whether decoding drops the space that encoding put at the very start of a text.
  bool strips_first_space() const { return strips_first_space_; }

 private:
  struct Entry {
    std::string bytes;
    bool present = false;
    bool special = false;
  };
  struct Encoder;
  class Builder;

  std::shared_ptr<const Encoder> encoder_;
  std::vector<Entry> entries_;
  bool strips_first_space_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKENIZER_H_

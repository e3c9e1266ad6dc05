// The stage of the tokenizer that turns a vocabulary entry into the bytes that it stands for.
#ifndef SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

struct Component;

// The `decoder` of tokenizer.json, reduced to what streaming needs: the bytes of each token alone,
// and whether a text's first space is dropped. It supports ByteLevel, Metaspace, Replace,
// ByteFallback, Fuse, and a Strip of one leading space.
class TokenDecoder {
 public:
  // Reads the stage. A null `json` is an error.
  static absl::StatusOr<TokenDecoder> FromJson(const Json* json);

  // Returns the bytes of `token`, which is spelled as in the vocabulary.
  std::string BytesOf(std::string token) const;
  bool strips_first_space() const { return strips_first_space_; }

 private:
  // Appends a component, or fails if it cannot be applied to each token alone.
  absl::Status Add(const Component& component);

  std::vector<std::function<std::string(const std::string&)>> steps_;
  // Whether a Fuse has joined the tokens, so that later components apply to the whole text.
  bool fused_ = false;
  bool strips_first_space_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_

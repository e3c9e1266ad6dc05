#ifndef SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_
#define SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

struct Component;

// The `decoder` of tokenizer.json, reduced to what a stream needs: the bytes of each token alone,
// and whether a text's first space is dropped. ByteLevel, Metaspace, Replace, ByteFallback, Fuse,
// and a Strip of one leading space.
class TokenDecoder {
 public:
  static absl::StatusOr<TokenDecoder> FromJson(const Json* json);

  std::string BytesOf(std::string token) const;
  bool strips_first_space() const { return strips_first_space_; }

 private:
  absl::Status Add(const Component& component);

  std::vector<std::function<std::string(const std::string&)>> steps_;
  bool fused_ = false;
  bool strips_first_space_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_TOKEN_DECODER_H_

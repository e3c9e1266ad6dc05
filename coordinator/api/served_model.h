#ifndef SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_
#define SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/generation_config.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_format.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {

// What the request path knows of the model.
struct ServedModel {
  v1::ModelInfo info;  // Its vocab_size counts the ids that both model and tokenizer have room for.
  GenerationConfig defaults;
  std::optional<Tokenizer> tokenizer;  // Dummy weights may come without one.
  std::vector<TokenId> unused_ids;     // Below vocab_size, but with no token.
  std::set<TokenId> unsampled_ids;     // Those, and any that generation_config.json suppresses.
  std::vector<std::string> names;      // All that requests may call it; the first is in `info`.
  absl::StatusOr<ChatTemplate> chat;   // Or why it cannot chat.
  AnswerFormat answers;

  // Whether it is a special token that the text keeps, for the parser or for a grammar.
  bool IsMarker(TokenId id) const {
    return tokenizer->IsSpecial(id) && answers.IsMarker(tokenizer->BytesOf(id));
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_

// The model as the API sees it: its names, tokenizer, sampling defaults and chat formats.
#ifndef SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_
#define SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/pooler_config.h"
#include "model/generation_config.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_format.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {

// What is needed to check a request and to write its response. It does not change once the server
// has started, so any thread may read it.
struct ServedModel {
  // Its vocab_size is the smaller of the model's and the tokenizer's.
  v1::ModelInfo info;
  GenerationConfig defaults;
  // Only a model with dummy weights may lack a tokenizer.
  std::optional<Tokenizer> tokenizer;
  // The ids below vocab_size for which the tokenizer has no token, in ascending order.
  std::vector<TokenId> unused_ids;
  // The ids that are never sampled: the unused ones, and those that generation_config.json
  // suppresses.
  std::set<TokenId> unsampled_ids;
  // All the names by which a request may ask for the model. The first is the one in `info`.
  std::vector<std::string> names;
  // If this is false, each prompt gets a cache salt of its own, and so finds no other's prefix.
  bool shares_prefixes = true;
  // Whether a message's text parts are joined even for a template that takes a list of them.
  bool joins_content_parts = false;
  // The chat template, or the reason why the model cannot chat.
  absl::StatusOr<ChatTemplate> chat_template;
  // How the model writes its reasoning and its tool calls.
  AnswerFormat answer_format;
  // This is present under --runner pooling, and the model then generates nothing.
  std::optional<PoolerConfig> pooler;

  // Returns the `model` of the answer to a request that asked for `requested`, which must exist.
  std::string NameInAnswer(const std::string& requested) const {
    return requested.empty() || std::ranges::count(names, requested) > 0 ? info.name() : requested;
  }

  // Returns the token whose text is `text`, if the model has one.
  std::optional<TokenId> FindToken(std::string_view text) const {
    if (!tokenizer) return std::nullopt;
    const auto ids = tokenizer->Encode(text, /*add_special_tokens=*/false);
    if (!ids.ok() || ids->size() != 1 || tokenizer->BytesOf(ids->front()) != text)
      return std::nullopt;
    return ids->front();
  }

  // Returns whether `id` is a special token that delimits reasoning or a tool call, such as
  // <think>. The decoded text keeps those, for the parser or for a grammar. It needs a tokenizer.
  bool IsMarker(TokenId id) const {
    return tokenizer->IsSpecial(id) && answer_format.IsMarker(tokenizer->BytesOf(id));
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_SERVED_MODEL_H_

// Views a chat's answer as a row of blocks, each of reasoning, of text or of one tool call. The
// Responses API calls those items, and the Messages API content blocks.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_ANSWER_BLOCKS_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ANSWER_BLOCKS_H_

#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/api/compact_response.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// The next part of an answer.
struct BlockPiece {
  BlockKind kind;
  // Whether the piece begins a block, and so ends the one before. Otherwise it continues that one.
  bool begins_block;
  // The reasoning, the text or the call's arguments. Only a call's first piece may have none.
  std::string_view text;
  // The call, if this is its first piece.
  const v1::ToolCall* call = nullptr;
};

// Returns whether these are all of a call's arguments. A limit, a stop string or the model's own
// mistake can leave a call unfinished, and a client must not run such a call.
bool IsWholeCall(std::string_view arguments);

// Cuts the messages of one answer into pieces of blocks. It is not thread-safe.
class BlockSplitter {
 public:
  explicit BlockSplitter(bool include_reasoning) : include_reasoning_(include_reasoning) {}

  // Returns the pieces of the next message, which refer to `choice`.
  std::vector<BlockPiece> Split(const v1::Choice& choice);

 private:
  const bool include_reasoning_;
  std::optional<BlockKind> last_kind_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ANSWER_BLOCKS_H_

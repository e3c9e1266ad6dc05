// Puts the parts of a message in order.
#include "coordinator/api/http/answer_blocks.h"

#include "base/json.h"

namespace shardwell {

bool IsWholeCall(std::string_view arguments) {
  return ParseJson(arguments, {.keep_long_integers = true}).ok();
}

// A message does not say in which order its parts were generated. But nothing comes in the middle
// of a call, so the rest of an open call goes first, and a new call, which may stay open, goes
// last.
std::vector<BlockPiece> BlockSplitter::Split(const v1::Choice& choice) {
  std::vector<BlockPiece> pieces;
  const auto add = [&](BlockKind kind, std::string_view text) {
    if (text.empty()) return;
    pieces.push_back({kind, /*begins_block=*/last_kind_ != kind, text});
    last_kind_ = kind;
  };
  for (const v1::ToolCall& call : choice.tool_calls()) {
    if (call.id().empty() && !call.arguments().empty())
      pieces.push_back({BlockKind::kCall, /*begins_block=*/false, call.arguments()});
  }
  if (include_reasoning_) add(BlockKind::kReasoning, choice.reasoning());
  add(BlockKind::kText, choice.text());
  for (const v1::ToolCall& call : choice.tool_calls()) {
    if (call.id().empty()) continue;
    pieces.push_back({BlockKind::kCall, /*begins_block=*/true, call.arguments(), &call});
    last_kind_ = BlockKind::kCall;
  }
  return pieces;
}

}  // namespace shardwell

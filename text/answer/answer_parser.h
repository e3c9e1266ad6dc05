#ifndef SHARDWELL_TEXT_ANSWER_ANSWER_PARSER_H_
#define SHARDWELL_TEXT_ANSWER_ANSWER_PARSER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/answer/answer_format.h"
#include "text/answer/call_reader.h"

namespace shardwell {

// Splits a stream of text into reasoning, content and tool calls, in linear time, and with the same
// result however the stream is cut. White space beside a marker is dropped. What only looked like a
// call is content.
class AnswerParser {
 public:
  struct CallPiece {
    int index;
    std::string name;  // Only in a call's first piece.
    std::string arguments;
  };
  // Valid UTF-8, if the pieces of the stream are.
  struct Parts {
    std::string reasoning;
    std::string content;
    std::vector<CallPiece> calls;
  };

  explicit AnswerParser(std::shared_ptr<const AnswerRules> rules);

  // What is now certain. Nothing may follow the `last` piece.
  Parts Add(std::string_view piece, bool last);

  int calls() const { return calls_; }

 private:
  enum class State : uint8_t { kOpening, kReasoning, kContent, kBeforeCall, kCall };

  void Take(char byte);
  void Open(char byte);
  void AddText(char byte);
  void Release(char byte);
  void AwaitCall(char byte);
  void OnCall(CallReader::Progress progress);
  void GiveUpCall();
  void Finish();

  std::shared_ptr<const AnswerRules> rules_;
  State state_;
  bool may_reason_;
  bool trims_;  // White space is dropped until there is text.
  Parts parts_;
  std::string space_;    // Held back, since a marker may follow.
  std::string partial_;  // After that: what may be the start of a marker.
  std::string tried_;    // All since the content ended, while that may be no call.
  std::optional<CallReader> reader_;
  bool announced_ = false;
  bool follows_call_ = false;
  int calls_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_ANSWER_PARSER_H_

// Separates a model's streamed answer into reasoning, content and tool calls.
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

// Parses one answer as it is generated, in linear time, and with the same result however the stream
// is cut into pieces. White space next to a marker is dropped. Text that starts like a call but
// turns out not to be one is content. Not thread-safe.
class AnswerParser {
 public:
  // A part of one tool call. Joining the `arguments` of all pieces with the same `index` gives the
  // call's arguments as JSON.
  struct CallPiece {
    int index;
    std::string name;  // The name is set only in a call's first piece.
    std::string arguments;
  };
  // The new output of one call to Add. It is valid UTF-8 if the pieces of the stream are.
  struct Parts {
    std::string reasoning;
    std::string content;
    std::vector<CallPiece> calls;
  };

  explicit AnswerParser(std::shared_ptr<const AnswerRules> rules);

  // Takes the next piece of the stream, and returns the output that is now certain. Text that may
  // be part of a marker is held back. No piece may follow the `last` one.
  Parts Add(std::string_view piece, bool last);

  // Returns the number of calls found so far, including any that `parallel_calls` suppressed.
  int calls() const { return num_calls_; }

 private:
  enum class State : uint8_t {
    kOpening,  // No content has come yet, so reasoning or a call without a marker may begin.
    kReasoning,
    kContent,
    kBeforeCall,  // A call marker or a JSON call has ended, and a call may come next.
    kCall,        // `reader_` is reading a call.
  };

  // Passes a byte to the handler of the current state.
  void AddByte(char byte);
  // Handles a byte in kOpening.
  void AddOpeningByte(char byte);
  // Handles a byte in kReasoning or kContent, watching for a marker that ends the text.
  void AddTextByte(char byte);
  // Outputs a byte that is not part of a marker. White space is held until more text follows.
  void EmitTextByte(char byte);
  // Handles a byte in kBeforeCall: skips white space and list punctuation, and then starts a call
  // or returns to content.
  void AddByteBeforeCall(char byte);
  // Outputs what `reader_` has newly read, and leaves kCall if the call is complete or was none.
  void HandleCallProgress(CallReader::Progress progress);
  // Outputs `tentative_call_` as content, since it turned out not to be a call.
  void EmitCallAsContent();
  // Outputs whatever is held back at the end of the stream.
  void Finish();

  std::shared_ptr<const AnswerRules> rules_;
  State state_;
  bool reasoning_allowed_;
  // Whether white space is being dropped, as it is from a marker until the next text.
  bool skip_whitespace_;
  // The output that the current call to Add will return.
  Parts parts_;
  // White space that is held back, because it is dropped if a marker follows.
  std::string held_whitespace_;
  // The bytes after `held_whitespace_` that may be the start of a marker.
  std::string partial_marker_;
  // All bytes since the content ended, kept for as long as they may turn out not to be a call.
  std::string tentative_call_;
  std::optional<CallReader> reader_;
  // Whether the current call has been confirmed and counted.
  bool call_announced_ = false;
  // Whether a JSON call has just ended, so that its end marker or another call may come next.
  bool follows_call_ = false;
  int num_calls_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_ANSWER_PARSER_H_

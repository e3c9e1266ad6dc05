// The incremental parser of a single tool call, which AnswerParser uses.
#ifndef SHARDWELL_TEXT_ANSWER_CALL_READER_H_
#define SHARDWELL_TEXT_ANSWER_CALL_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "text/answer/answer_format.h"

namespace shardwell {

// Reads one tool call a byte at a time, starting at the first byte after the opening marker that is
// not white space. Arguments in JSON are available as they arrive, and those in other syntaxes once
// the call is complete. Not thread-safe.
class CallReader {
 public:
  enum class Progress : uint8_t { kNeedMore, kDone, kNotACall };

  // `rules` must have a tool format, and outlive the reader.
  explicit CallReader(const AnswerRules& rules) : rules_(&rules) {}

  // Takes the next byte. It must not be called again after it returns kDone or kNotACall.
  Progress Add(char byte);
  // Reports the outcome when the answer ends here. Never returns kNeedMore.
  Progress Finish();

  // Returns whether the text is certain to be a call. From then on name() is final, and kNotACall
  // cannot be returned.
  bool confirmed() const { return confirmed_; }
  const std::string& name() const { return name_; }
  // Returns the JSON text of the arguments that is new since the last call. Requires confirmed().
  std::string TakeArguments() { return std::exchange(arguments_, {}); }

 private:
  // What is being read.
  enum class Form : uint8_t {
    kUnknown,    // No byte has come yet.
    kObject,     // The call is one JSON object, with the name and the arguments as members.
    kName,       // This is the name in Mistral's f[ARGS]{...}.
    kArguments,  // This is the JSON object after that name.
    kTagged,     // The call is not JSON, and is buffered until its end marker.
  };

  // Updates `depth_`, `in_string_` and `escaped_` for the next byte of JSON.
  void TrackJsonNesting(char byte);
  // Handles a byte in kObject.
  Progress AddToObject(char byte);
  // Handles the end of a member of the call's object. Returns whether the object may still be a
  // call.
  bool EndMember();
  // Handles a byte in kName, which covers the name, an optional [CALL_ID] with an id, and [ARGS].
  Progress AddToName(char byte);
  // Parses the buffered text of a tagged call.
  Progress EndTaggedCall();
  bool AcceptsName(const std::string& name) const;
  // Handles the closing brace of the call's object.
  Progress EndObject();

  const AnswerRules* rules_;
  Form form_ = Form::kUnknown;
  std::string name_;
  std::string arguments_;
  bool confirmed_ = false;
  bool has_arguments_ = false;
  // The text so far of the key, value, name or tagged call that is being read.
  std::string pending_text_;
  // The key of the member whose value is being read.
  std::optional<std::string> key_;
  // Whether that value is the object of arguments, whose bytes go straight to `arguments_`.
  bool in_arguments_ = false;

  // The state of the JSON scan: the number of open brackets, and whether the next byte is in a
  // string and follows a backslash.
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_CALL_READER_H_

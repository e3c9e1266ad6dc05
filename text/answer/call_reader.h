#ifndef SHARDWELL_TEXT_ANSWER_CALL_READER_H_
#define SHARDWELL_TEXT_ANSWER_CALL_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "text/answer/answer_format.h"

namespace shardwell {

// Reads one tool call, a byte at a time, from its first that is not white space. JSON arguments
// are given as they come, and others once the call is whole.
class CallReader {
 public:
  enum class Progress : uint8_t { kMore, kDone, kNoCall };

  // `rules` must have a tool format, and outlive the reader.
  explicit CallReader(const AnswerRules& rules) : rules_(&rules) {}

  // Not to be called after kDone or kNoCall.
  Progress Add(char byte);
  // For an output that ends here. Never kMore.
  Progress Finish();

  // Whether it is sure of the call, and so has its name. kNoCall cannot follow.
  bool begun() const { return begun_; }
  const std::string& name() const { return name_; }
  // Once it has begun: what is new since the last time.
  std::string TakeArguments() { return std::exchange(arguments_, {}); }

 private:
  enum class Form : uint8_t { kUnknown, kObject, kName, kArguments, kTagged };

  void Scan(char byte);
  Progress AddToObject(char byte);
  bool EndMember();
  Progress AddToName(char byte);
  Progress EndTagged();
  bool Accepts(const std::string& name) const;
  Progress Complete();

  const AnswerRules* rules_;
  Form form_ = Form::kUnknown;
  std::string name_;
  std::string arguments_;
  bool begun_ = false;
  bool has_arguments_ = false;
  std::string part_;  // The key, value or text that is being read.
  std::optional<std::string> key_;
  bool streams_ = false;  // The value that is being read is the arguments.

  // Where the JSON stands.
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_CALL_READER_H_

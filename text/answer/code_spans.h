// Tells Markdown's code from its prose, so that an example of a call is not taken for a call.
#ifndef SHARDWELL_TEXT_ANSWER_CODE_SPANS_H_
#define SHARDWELL_TEXT_ANSWER_CODE_SPANS_H_

#include <cstddef>

namespace shardwell {

// Follows a text byte by byte. Code begins with a run of backticks, or of three tildes or more, and
// ends with a run that is as long. Inline code, whose run is shorter than three, also ends with its
// line.
class CodeSpans {
 public:
  void Add(char byte);
  // Returns whether the next byte is code, provided that it is neither a backtick nor a tilde.
  bool in_code() const { return OpeningAfterRun().length > 0; }

 private:
  struct Run {
    char byte = 0;
    size_t length = 0;
  };

  // Returns what `opening_` becomes if `run_` ends here.
  Run OpeningAfterRun() const;

  // The run that opened the present code. It is empty in prose.
  Run opening_;
  // The run of equal bytes at the end of the text.
  Run run_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_CODE_SPANS_H_

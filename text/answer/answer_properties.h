// Properties that AnswerParser must have for every input. The unit tests check them on chosen and
// on random inputs, and the fuzzer on coverage-guided ones. A violation fails a CHECK.
#ifndef SHARDWELL_TEXT_ANSWER_ANSWER_PROPERTIES_H_
#define SHARDWELL_TEXT_ANSWER_ANSWER_PROPERTIES_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/answer/answer_format.h"

namespace shardwell {

// The joined output of an AnswerParser.
struct ParsedAnswer {
  bool operator==(const ParsedAnswer&) const = default;

  std::string reasoning;
  std::string content;
  // Each call is a name and its arguments.
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_unfinished_call = false;
};

// Parses `text`, which must be valid UTF-8, in three ways: whole, by characters, and in pieces that
// `seed` chooses. Checks that the results are equal, and that arguments are a JSON object unless
// their call is unfinished, in which case they must not parse.
ParsedAnswer ParseAndCheck(const AnswerRules& rules, std::string_view text, bool cut_short = false,
                           uint64_t seed = 0);

// Runs ParseAndCheck in each format, and checks that text without markup is kept. The input's
// length chooses among the rules. Returns whether a tool call was found in any format.
bool CheckAnswer(std::string_view bytes);

// Returns valid inputs, from which mutations start.
std::span<const std::string_view> SampleAnswers();

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_ANSWER_PROPERTIES_H_

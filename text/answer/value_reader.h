// Converts a value from the syntax of JSON, Python or Gemma to JSON, as it is generated.
#ifndef SHARDWELL_TEXT_ANSWER_VALUE_READER_H_
#define SHARDWELL_TEXT_ANSWER_VALUE_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "text/answer/cursor.h"
#include "text/answer/value_schema.h"

namespace shardwell {

struct ValueOptions {
  // Whether a grammar has made the value fit its schema. Nothing is then converted or guessed.
  bool constrained = false;
  // Whether strings in double quotes have Python's escapes. Those in single quotes always do.
  bool python_escapes = false;
  // Whether an unquoted word that is no number or constant is a string where the schema allows one.
  // It is otherwise an error.
  bool bare_strings = false;
  // Whether the value is a call's arguments. Parentheses around it then hold `key=value` pairs, and
  // its last bracket may be missing before `call_end`.
  bool is_arguments = false;
  std::string_view call_end;
  // The most brackets that may be open at once.
  int max_depth = kMaxJsonDepth;
};

// Reads one value. The three syntaxes do not conflict, and models mix them, so it accepts them all
// at once: keys with or without quotes, every kind of quote, tuples, and trailing commas. A number,
// constant or string whose type the schema rules out is converted if it can be, as from "2" to 2.
class ValueReader {
 public:
  ValueReader(ValueSchema schema, const ValueOptions& options)
      : options_(options), schema_(std::move(schema)) {}

  // Reads as far as it can, and appends to `json`. All that it has appended is one JSON value once
  // it returns kDone. Until then, an object or an array lacks at least its last bracket. After an
  // error, `json` ends with whatever had been consumed and held back.
  Progress Read(Cursor& in, std::string& json);

  // Returns whether the key of some member has been read.
  bool has_key() const { return has_key_; }
  // Returns whether a quoted string has begun within a member that the schema expects.
  bool has_expected_string() const { return has_expected_string_; }

 private:
  enum class State : uint8_t {
    kValue,
    kElement,  // An opening bracket or a comma has been read.
    kColon,    // The key is in `text_`.
    kAfterValue,
    kString,
    kWord,
    kDone,
    kFailed,
  };
  // An object or array that is open.
  struct Container {
    char close;
    bool is_object;
    // This describes an object itself, but an array's items.
    ValueSchema schema;
    bool empty = true;
  };
  struct Quote;

  // Consumes an opening quote if one comes next, and enters kString.
  bool AcceptQuote(Cursor& in, bool is_key);
  // Consumes the innermost container's closing bracket if it comes next.
  bool AcceptClose(Cursor& in, std::string& json);
  // Each of these takes one step in the state that it is named for, and returns false on an error.
  bool ReadValue(Cursor& in, std::string& json);
  bool ReadElement(Cursor& in, std::string& json);
  bool ReadColon(Cursor& in, std::string& json);
  bool ReadAfterValue(Cursor& in, std::string& json);
  bool ReadString(Cursor& in, std::string& json);
  bool ReadWord(Cursor& in, std::string& json);
  // Returns whether `word`, which has no quotes, may stand for a string.
  bool IsBareString(std::string_view word) const;
  // Writes `text_` so that it is not lost, and enters kFailed.
  void Fail(std::string& json);
  // Writes the comma that is due before an element.
  void BeginElement(std::string& json);
  void EndValue() { state_ = open_.empty() ? State::kDone : State::kAfterValue; }

  ValueOptions options_;
  // The schema of the value that is being read.
  ValueSchema schema_;
  State state_ = State::kValue;
  std::vector<Container> open_;
  bool has_key_ = false;
  // Whether the schema expects the outermost member that is being read.
  bool in_expected_member_ = false;
  bool has_expected_string_ = false;
  // Whether the last member's value was a string without quotes.
  bool follows_bare_string_ = false;
  // The key, word or held string that is being read.
  std::string text_;
  // These describe the string that is being read. It is held in `text_` if it is a key, or if it
  // may have to be converted, and is otherwise written as it comes.
  const Quote* quote_ = nullptr;
  bool is_key_ = false;
  bool holds_string_ = false;
};

// Returns the JSON for `text`, or nullopt unless that is exactly one value.
std::optional<std::string> ReadWholeValue(std::string_view text, const ValueSchema& schema,
                                          const ValueOptions& options);

// Returns the JSON for `text`, which is a string unless it spells a value of another type. If the
// schema allows strings, it must allow that type too.
std::string ConvertText(std::string_view text, const ValueSchema& schema, ValueOptions options);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_VALUE_READER_H_

// Implements ParseJson. Boost's parser is a large template, so it has this file to itself.
#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/value_stack.hpp>
#include <cmath>
#include <cstdint>

#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

using boost::system::error_code;
using Text = boost::json::string_view;

// A long integer is kept as a string of this byte and its digits. No parsed string can be mistaken
// for one, because the byte never occurs in UTF-8.
constexpr std::string_view kLongIntegerMark = "\xFF";

bool IsIntegerText(std::string_view text) {
  return text.find_first_not_of("-0123456789") == std::string_view::npos;
}

// Builds a value from the parser's events. It differs from Boost's own builder only in on_double,
// which is the one place where the text of a number can be seen.
// NOLINTBEGIN(readability-identifier-naming): Boost's interface.
class ValueBuilder {
 public:
  static constexpr size_t max_object_size = JsonObject::max_size();
  static constexpr size_t max_array_size = JsonArray::max_size();
  static constexpr size_t max_key_size = boost::json::string::max_size();
  static constexpr size_t max_string_size = boost::json::string::max_size();

  explicit ValueBuilder(JsonParseOptions options) : options_(options) { stack_.reset(); }

  Json Release() { return stack_.release(); }

  bool on_double(double number, Text text, error_code& error) {
    if (options_.strict && !std::isfinite(number)) {
      error = boost::json::error::number_too_large;
      return false;
    }
    if (options_.keep_long_integers && IsIntegerText(text)) {
      stack_.push_chars(kLongIntegerMark);
      stack_.push_string(text);
    } else {
      stack_.push_double(number);
    }
    return true;
  }

  bool on_int64(int64_t number, Text /*text*/, error_code& /*error*/) {
    stack_.push_int64(number);
    return true;
  }
  bool on_uint64(uint64_t number, Text /*text*/, error_code& /*error*/) {
    stack_.push_uint64(number);
    return true;
  }
  bool on_bool(bool flag, error_code& /*error*/) {
    stack_.push_bool(flag);
    return true;
  }
  bool on_null(error_code& /*error*/) {
    stack_.push_null();
    return true;
  }
  bool on_key_part(Text part, size_t /*size*/, error_code& /*error*/) {
    stack_.push_chars(part);
    return true;
  }
  bool on_key(Text last, size_t /*size*/, error_code& /*error*/) {
    stack_.push_key(last);
    return true;
  }
  bool on_string_part(Text part, size_t /*size*/, error_code& /*error*/) {
    stack_.push_chars(part);
    return true;
  }
  bool on_string(Text last, size_t /*size*/, error_code& /*error*/) {
    stack_.push_string(last);
    return true;
  }
  bool on_object_end(size_t size, error_code& /*error*/) {
    stack_.push_object(size);
    return true;
  }
  bool on_array_end(size_t size, error_code& /*error*/) {
    stack_.push_array(size);
    return true;
  }

  // A number comes in parts only if the input does, and comments are not allowed.
  static bool on_number_part(Text /*text*/, error_code& /*error*/) { return true; }
  static bool on_comment_part(Text /*text*/, error_code& /*error*/) { return true; }
  static bool on_comment(Text /*text*/, error_code& /*error*/) { return true; }
  static bool on_document_begin(error_code& /*error*/) { return true; }
  static bool on_document_end(error_code& /*error*/) { return true; }
  static bool on_object_begin(error_code& /*error*/) { return true; }
  static bool on_array_begin(error_code& /*error*/) { return true; }

 private:
  const JsonParseOptions options_;
  boost::json::value_stack stack_;
};
// NOLINTEND(readability-identifier-naming)

// Describes `error`, which the parser met after it had read `consumed`.
absl::Status ParseError(const error_code& error, std::string_view consumed) {
  if (error == boost::json::error::too_deep) {
    return Invalid("JSON is nested deeper than ", kMaxJsonDepth, " levels");
  }
  const size_t newline = consumed.rfind('\n');
  const size_t line_start = newline == std::string_view::npos ? 0 : newline + 1;
  return Invalid("not valid JSON: parse error at line ", 1 + std::ranges::count(consumed, '\n'),
                 ", column ", 1 + consumed.size() - line_start, ": ", error.message());
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text, JsonParseOptions options) {
  text = WithoutByteOrderMark(text);
  boost::json::parse_options syntax;
  syntax.max_depth = kMaxJsonDepth;
  syntax.numbers = boost::json::number_precision::precise;
  syntax.allow_invalid_utf16 = !options.strict;
  syntax.allow_infinity_and_nan = !options.strict;
  boost::json::basic_parser<ValueBuilder> parser(syntax, options);
  error_code error;
  const size_t consumed = parser.write_some(/*more=*/false, text.data(), text.size(), error);
  if (!error && consumed < text.size()) error = boost::json::error::extra_data;
  if (error) return ParseError(error, text.substr(0, consumed));
  return parser.handler().Release();
}

std::optional<std::string_view> LongIntegerDigits(const Json& value) {
  if (!value.is_string()) return std::nullopt;
  std::string_view text = value.get_string();
  if (!absl::ConsumePrefix(&text, kLongIntegerMark) || text.empty() || !IsIntegerText(text)) {
    return std::nullopt;
  }
  return text;
}

}  // namespace shardwell

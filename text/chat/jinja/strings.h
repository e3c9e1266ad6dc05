// Python's string methods, for strings of valid UTF-8.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_

#include <optional>
#include <string>
#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Each removes any of `characters` from one end of `text`, or white space if none are given.
std::string_view StripLeft(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view StripRight(std::string_view text, std::optional<std::string_view> characters = {});

// Returns the byte offset of the first `part` in `text` at or after `from`, or npos. It takes
// linear time.
size_t Search(std::string_view text, std::string_view part, size_t from = 0);

// A method of Python's str, called on `self`.
using StringMethod = Value (*)(const std::string& self, const Arguments& arguments);
// Returns the method `name`, or null if it is not implemented.
StringMethod FindStringMethod(std::string_view name);

// Evaluates Python's `format % values`. Only %s, %r, %d and %% are supported.
std::string PercentFormat(std::string_view format, const List& values);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_

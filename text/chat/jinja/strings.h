// Python's string methods, on valid UTF-8.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_

#include <optional>
#include <string>
#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Each strips `characters`, or else white space.
std::string_view StripLeft(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view StripRight(std::string_view text, std::optional<std::string_view> characters = {});

// In linear time. npos if it is not there.
size_t Search(std::string_view text, std::string_view part, size_t from = 0);

// Null if strings have no such method.
using StringMethod = Value (*)(const std::string& self, const Arguments& arguments);
StringMethod FindStringMethod(std::string_view name);

// Python's `%`.
std::string Interpolate(std::string_view format, const List& values);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_STRINGS_H_

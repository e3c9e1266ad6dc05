// What Jinja's operators do.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_

#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// One of + - * / // % ** ~.
Value Operate(const Value& left, std::string_view operation, const Value& right);
// One of == != < <= > >= in, and "not in".
bool Holds(const Value& left, std::string_view comparison, const Value& right);

// `object.name` prefers a method to a key, and `object[key]` a key to a method.
Value Attribute(const Value& object, std::string_view name);
Value Item(const Value& object, const Value& key);
// Each bound may be none.
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step);

size_t Length(const Value& value);
// A dict's pairs, as tuples.
List PairsOf(const Value& dict);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_

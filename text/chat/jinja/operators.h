// Jinja's operators, with Python's semantics. Each throws Error on operands of the wrong type.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_

#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Applies a binary `operation`, which is one of + - * / // % ** ~.
Value ApplyOperator(const Value& left, std::string_view operation, const Value& right);
// Applies a `comparison`, which is one of == != < <= > >=, "in" and "not in".
bool ApplyComparison(const Value& left, std::string_view comparison, const Value& right);

// Evaluates `object.name`, which prefers a method to a dict's key. The result is undefined if there
// is neither.
Value GetAttribute(const Value& object, std::string_view name);
// Evaluates `object[key]`, which prefers a dict's key to a method. The result is undefined if there
// is neither, or if an index is out of range.
Value GetItem(const Value& object, const Value& key);
// Evaluates `object[start:stop:step]`. Each of the three may be none.
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step);

// Returns Python's len(), which counts a string's code points.
size_t Length(const Value& value);
// Returns a dict's (key, value) tuples.
List PairsOf(const Value& dict);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_OPERATORS_H_

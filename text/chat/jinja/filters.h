// Jinja's built-in filters (`x | name`) and tests (`x is name`). The tests are defined in tests.cc.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_

#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Each applies the filter or test `name` to `subject`, and throws if there is no such one.
Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_

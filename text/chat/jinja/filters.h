#ifndef SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_
#define SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_

#include <string_view>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Both fail if there is none of that name.
Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_FILTERS_H_

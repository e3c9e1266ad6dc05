// Converts JSON text to a template value.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_
#define SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Parses like Python's json.loads(), keeping the order of keys and integers of up to 128 bits.
// ParseJson's limits apply. Under a Budget, the parser's own memory counts too, and it throws
// if that is exceeded.
absl::StatusOr<Value> FromJson(std::string_view text);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_

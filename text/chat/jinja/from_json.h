#ifndef SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_
#define SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// As Python's json.loads(), which keeps the order of keys. The limits are ParseJson's.
absl::StatusOr<Value> FromJson(std::string_view text);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_FROM_JSON_H_

#ifndef SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_

#include <string>

#include "text/chat/jinja/syntax.h"
#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Within a Budget of its own. `variables` is a dict.
std::string Render(const Node& body, const Value& variables);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_

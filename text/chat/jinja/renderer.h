// Executes a parsed Jinja template.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_

#include <string>

#include "text/chat/jinja/syntax.h"
#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// Returns the output of `body`, with the dict `variables` as its global variables. It runs under a
// Budget of its own, and throws Error on failure.
std::string Render(const Node& body, const Value& variables);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_RENDERER_H_

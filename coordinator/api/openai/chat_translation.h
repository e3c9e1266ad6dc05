// The steps by which a request to the Responses API or the Messages API becomes the chat completion
// that means the same.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_CHAT_TRANSLATION_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_CHAT_TRANSLATION_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/api/openai/openai_request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Moves the members with these keys out of the object `body`, and returns an object of them.
Json TakeMembers(Json& body, std::initializer_list<std::string_view> keys);

// Refuses the first of `keys` for which `body` has a value other than null, false, 0, "", [] and
// {}. `why` ends the error's message.
absl::Status RefuseFields(const Json& body, std::initializer_list<std::string_view> keys,
                          std::string_view why);

// Returns the error for a block, an item or a tool whose `type` is not supported.
absl::Status UnsupportedType(std::string_view type, std::string_view why);

// Reads what is left of `body` once the API's own fields have been taken, as the fields of a chat
// completion without messages. That gives every API the same sampling fields and extensions. A
// field that asks for more than one plain answer is refused.
absl::StatusOr<OpenAiRequest> ParseChatFields(Json body);

// Adds an empty message.
v1::ChatMessage& AddMessage(std::string_view role, v1::Chat& chat);
// Returns the last message if it is the assistant's, and otherwise adds one. Chat templates expect
// the reasoning, the text and the calls of one turn in one message.
v1::ChatMessage& AssistantTurn(v1::Chat& chat);
// Gives `message` its content, or one more part of it.
void AddText(std::string text, v1::ChatMessage& message);
// Gives `message` its reasoning, or one more paragraph of it.
void AddReasoning(std::string_view text, v1::ChatMessage& message);

// Returns a chat's tool. The arguments after `name` may be null, and are then left out.
Json FunctionTool(std::string_view name, Json description, Json parameters, Json strict);

// Reads a format like {"type": "json_schema", "schema": {...}}, or of the type text or json_object.
absl::Status ReadFlatFormat(const Json& format, v1::OutputFormat& out);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_CHAT_TRANSLATION_H_

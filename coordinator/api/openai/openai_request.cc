// Parses the bodies of the POST routes. A chat's messages and tools are read in chat_request.cc.
#include "coordinator/api/openai/openai_request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/openai/request_fields.h"
#include "coordinator/api/openai/unsupported_fields.h"

namespace shardwell {
namespace {

using Request = v1::GenerateRequest;

// OpenAI's default `max_tokens` for a completion.
constexpr int kDefaultCompletionTokens = 16;

// Reads a completion's `prompt`, which is a string, a list of token ids, or a list of either.
absl::Status ReadPrompt(const Json& body, Request& out) {
  const Json* prompt = Find(body, "prompt");
  if (prompt == nullptr) return InvalidField("prompt", "is missing");
  if (IsPromptList(*prompt)) return ReadPromptList(*prompt, "prompt", *out.mutable_prompts());
  return prompt->is_array() ? ReadTokenIds(*prompt, "prompt", *out.mutable_prompt_token_ids())
                            : ReadValue(*prompt, "prompt", out.mutable_prompt());
}

absl::Status ReadResponseFormat(const Json& body, v1::OutputFormat& out) {
  const Json* format = Find(body, "response_format");
  if (format == nullptr || IsEmpty(*format)) return absl::OkStatus();
  std::string type;
  RETURN_IF_ERROR(AnnotateField(RequireField(*format, "type", &type), "response_format"));
  out.set_json_object(type == "json_object");
  if (type == "text" || type == "json_object") return absl::OkStatus();
  if (type != "json_schema")
    return InvalidField("response_format", "must have the type text, json_object or json_schema");
  const Json* schema = Find(MemberOrNull(*format, "json_schema"), "schema");
  if (schema == nullptr)
    return InvalidField("response_format", "has no `json_schema` with a `schema`");
  out.set_json_schema(DumpJsonAsParsed(*schema));
  return absl::OkStatus();
}

// Reads vLLM's `json`, `regex`, `grammar` and `choice` from `holder`. They are members of
// `structured_outputs` with no prefix, or of the body with the prefix "guided_".
absl::Status ReadGuidedFields(const Json& holder, const std::string& prefix,
                              v1::OutputFormat& out) {
  for (const auto& [key, is_set] : {std::pair{"json", out.has_json_schema()},
                                    {"regex", out.has_regex()},
                                    {"grammar", out.has_grammar()},
                                    {"choice", !out.choices().empty()}}) {
    if (is_set && Find(holder, prefix + key) != nullptr)
      return Invalid("give only one kind of output format");
  }
  if (const Json* schema = Find(holder, prefix + "json")) {
    out.set_json_schema(schema->is_string() ? std::string(schema->get_string())
                                            : DumpJsonAsParsed(*schema));
  }
  if (const Json* regex = Find(holder, prefix + "regex"))
    RETURN_IF_ERROR(ReadValue(*regex, prefix + "regex", out.mutable_regex()));
  // Clients that do not use `guided_grammar` may send it empty.
  const Json* grammar = Find(holder, prefix + "grammar");
  if (grammar != nullptr && (prefix.empty() || !AsksForNothing(*grammar)))
    RETURN_IF_ERROR(ReadValue(*grammar, prefix + "grammar", out.mutable_grammar()));
  if (const Json* choices = Find(holder, prefix + "choice")) {
    if (!choices->is_array() || IsEmpty(*choices))
      return InvalidField(prefix + "choice", "must be a list of strings, and not empty");
    for (const Json& choice : choices->get_array())
      RETURN_IF_ERROR(ReadValue(choice, prefix + "choice", out.add_choices()));
  }
  return absl::OkStatus();
}

// Reads structured output from all three places where a request may ask for it.
absl::Status ReadOutputFormat(const Json& body, v1::OutputFormat& out) {
  RETURN_IF_ERROR(ReadResponseFormat(body, out));
  RETURN_IF_ERROR(ReadGuidedFields(body, "guided_", out));
  const Json* structured = Find(body, "structured_outputs");
  if (structured == nullptr) return absl::OkStatus();
  if (!structured->is_object()) return InvalidField("structured_outputs", "must be an object");
  for (const auto& [key, value] : SortedMembers(*structured)) {
    if (key == "json" || key == "regex" || key == "grammar" || key == "choice") continue;
    if (AsksForNothing(*value)) continue;
    if (key != "json_object" || *value != true)
      return InvalidField("structured_outputs", "has `", key.substr(0, 64),
                          "`, which is not supported");
    out.set_json_object(true);
  }
  return ReadGuidedFields(*structured, "", out);
}

absl::Status ReadStopsAndBiases(const Json& body, Request& out) {
  for (const Json& entry : AsList(MemberOrNull(body, "stop"))) {
    RETURN_IF_ERROR(ReadValue(entry, "stop", out.add_stop()));
  }
  if (const Json* ids = Find(body, "stop_token_ids")) {
    RETURN_IF_ERROR(ReadTokenIds(*ids, "stop_token_ids", *out.mutable_stop_token_ids()));
  }
  const Json* biases = Find(body, "logit_bias");
  if (biases == nullptr) return absl::OkStatus();
  if (!biases->is_object()) return InvalidField("logit_bias", "must map token ids to numbers");
  for (const auto& [key, bias] : SortedMembers(*biases)) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) return Invalid("the keys of `logit_bias` must be token ids");
    RETURN_IF_ERROR(ReadValue(*bias, "logit_bias", &(*out.mutable_logit_bias())[id]));
  }
  return absl::OkStatus();
}

// Reads `allowed_token_ids`, `bad_words` and `thinking_token_budget`.
absl::Status ReadTokenRules(const Json& body, Request& out) {
  if (const Json& ids = MemberOrNull(body, "allowed_token_ids"); !AsksForNothing(ids))
    RETURN_IF_ERROR(ReadTokenIds(ids, "allowed_token_ids", *out.mutable_allowed_token_ids()));
  if (const Json& words = MemberOrNull(body, "bad_words"); !AsksForNothing(words)) {
    for (const Json& word : AsList(words))
      RETURN_IF_ERROR(ReadValue(word, "bad_words", out.add_bad_words()));
  }
  if (const Json& given = MemberOrNull(body, "thinking_token_budget"); !AsksForNothing(given)) {
    int64_t budget = 0;
    RETURN_IF_ERROR(ReadValue(given, "thinking_token_budget", &budget));
    // No output is long enough to tell larger budgets apart.
    out.set_thinking_token_budget(
        static_cast<int32_t>(std::clamp<int64_t>(budget, INT32_MIN, INT32_MAX)));
  }
  return absl::OkStatus();
}

absl::Status ReadSampling(const Json& body, Request& out) {
  RETURN_IF_ERROR(
      ReadScalars<int>(body,
                       {{"max_tokens", &Request::set_max_tokens},
                        {"max_completion_tokens", &Request::set_max_tokens},
                        {"truncate_prompt_tokens", &Request::set_truncate_prompt_tokens},
                        {"prompt_logprobs", &Request::set_prompt_logprobs},
                        {"min_tokens", &Request::set_min_tokens},
                        {"n", &Request::set_n},
                        {"top_k", &Request::set_top_k},
                        {"priority", &Request::set_priority}},
                       out));
  RETURN_IF_ERROR(ReadScalars<float>(body,
                                     {{"temperature", &Request::set_temperature},
                                      {"top_p", &Request::set_top_p},
                                      {"min_p", &Request::set_min_p},
                                      {"repetition_penalty", &Request::set_repetition_penalty},
                                      {"presence_penalty", &Request::set_presence_penalty},
                                      {"frequency_penalty", &Request::set_frequency_penalty}},
                                     out));
  RETURN_IF_ERROR(
      ReadScalars<bool>(body,
                        {{"ignore_eos", &Request::set_ignore_eos},
                         {"include_stop_str_in_output", &Request::set_include_stop_str_in_output},
                         {"add_special_tokens", &Request::set_add_special_tokens},
                         {"skip_special_tokens", &Request::set_skip_special_tokens}},
                        out));
  RETURN_IF_ERROR(ReadScalars<int64_t>(body, {{"seed", &Request::set_seed}}, out));
  // As in vLLM, -1 means no seed. Front ends send it to ask for a random one.
  if (out.seed() == -1) out.clear_seed();
  return ReadField(body, "cache_salt", out.mutable_cache_salt());
}

// Reads the fields that completions and chats share.
absl::StatusOr<OpenAiRequest> ReadCommonFields(const Json& json) {
  OpenAiRequest request;
  RETURN_IF_ERROR(RefuseUnsupported(json));
  RETURN_IF_ERROR(ReadStopsAndBiases(json, request.generate));
  RETURN_IF_ERROR(ReadSampling(json, request.generate));
  RETURN_IF_ERROR(ReadTokenRules(json, request.generate));
  ASSIGN_OR_RETURN(const auto side, ReadTruncationSide(json));
  if (side) request.generate.set_truncation_side(*side);
  if (request.generate.has_prompt_logprobs())
    request.options.prompt_logprobs = request.generate.prompt_logprobs();
  RETURN_IF_ERROR(ReadOutputFormat(json, *request.generate.mutable_output_format()));
  RETURN_IF_ERROR(ReadField(json, "request_id", request.generate.mutable_request_id()));
  RETURN_IF_ERROR(ReadField(json, "stream", &request.options.stream));
  RETURN_IF_ERROR(ReadField(json, "echo", &request.options.echo));
  RETURN_IF_ERROR(ReadField(json, "return_token_ids", &request.options.return_token_ids));
  RETURN_IF_ERROR(
      ReadField(json, "return_tokens_as_token_ids", &request.options.return_tokens_as_token_ids));
  RETURN_IF_ERROR(
      ReadField(json, "return_weight_versions", &request.options.return_weight_versions));
  if (const Json* options = Find(json, "stream_options")) {
    RETURN_IF_ERROR(ReadField(*options, "include_usage", &request.options.include_usage));
    RETURN_IF_ERROR(
        ReadField(*options, "continuous_usage_stats", &request.options.continuous_usage));
  }
  request.generate.set_return_prompt_token_ids(request.options.return_token_ids ||
                                               request.options.echo);
  return request;
}

}  // namespace

absl::StatusOr<OpenAiRequest> ParseCompletionRequest(const RequestBody& body) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadCommonFields(body.json));
  Request& generate = request.generate;
  RETURN_IF_ERROR(ReadPrompt(body.json, generate));
  RETURN_IF_ERROR(ReadScalars<int>(body.json, {{"logprobs", &Request::set_logprobs}}, generate));
  // An explicit null means no limit, so only an absent field gets the default.
  if (!generate.has_max_tokens() && !HasMember(body.json, "max_tokens"))
    generate.set_max_tokens(kDefaultCompletionTokens);
  // The prompt is scored once, for both `echo` and `prompt_logprobs`. A negative value stays, to be
  // refused.
  if (request.options.echo && generate.has_logprobs() && generate.prompt_logprobs() >= 0)
    generate.set_prompt_logprobs(std::max(generate.logprobs(), generate.prompt_logprobs()));
  if (request.options.echo && generate.has_truncate_prompt_tokens())
    return InvalidField("echo", "cannot go with `truncate_prompt_tokens`");
  return request;
}

absl::StatusOr<OpenAiRequest> ParseChatRequest(const RequestBody& body) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadCommonFields(body.json));
  if (request.options.echo) return InvalidField("echo", "is not supported in a chat");
  RETURN_IF_ERROR(ReadChat(body, *request.generate.mutable_chat()));
  RETURN_IF_ERROR(ReadField(body.json, "include_reasoning", &request.options.include_reasoning));
  bool logprobs = false;
  int top_logprobs = 0;
  RETURN_IF_ERROR(ReadField(body.json, "logprobs", &logprobs));
  RETURN_IF_ERROR(ReadField(body.json, "top_logprobs", &top_logprobs));
  if (top_logprobs != 0 && !logprobs)
    return InvalidField("top_logprobs", "needs `logprobs` to be true");
  if (logprobs) request.generate.set_logprobs(top_logprobs);
  return request;
}

absl::StatusOr<v1::TokenizeRequest> ParseTokenizeRequest(const RequestBody& body) {
  v1::TokenizeRequest request;
  RETURN_IF_ERROR(Find(body.json, "messages") != nullptr
                      ? ReadChat(body, *request.mutable_chat())
                      : RequireField(body.json, "prompt", request.mutable_text()));
  bool add_special_tokens = !request.has_chat();
  RETURN_IF_ERROR(ReadField(body.json, "add_special_tokens", &add_special_tokens));
  request.set_add_special_tokens(add_special_tokens);
  return request;
}

absl::StatusOr<v1::DetokenizeRequest> ParseDetokenizeRequest(const RequestBody& body) {
  v1::DetokenizeRequest request;
  const Json* tokens = Find(body.json, "tokens");
  if (tokens == nullptr) return InvalidField("tokens", "is missing");
  RETURN_IF_ERROR(ReadTokenIds(*tokens, "tokens", *request.mutable_token_ids()));
  return request;
}

}  // namespace shardwell

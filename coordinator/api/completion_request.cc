#include <utility>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/completions.h"

namespace shardwell {
namespace {

using Request = v1::GenerateRequest;

// vLLM's and OpenAI's. Each is allowed at a value that asks for nothing.
absl::Status RefuseUnsupported(const Json& body) {
  for (const char* key :
       {"allowed_token_ids", "bad_words", "guided_choice", "guided_grammar", "guided_json",
        "guided_regex", "include_stop_str_in_output", "logits_processors", "prompt_embeds",
        "response_format", "return_tokens_as_token_ids", "structured_outputs", "suffix",
        "truncate_prompt_tokens", "use_beam_search"}) {
    const Json* value = Find(body, key);
    if (value != nullptr && !value->empty() && *value != false && *value != Json("") &&
        *value != Json{{"type", "text"}}) {
      return Invalid("`", key, "` is not supported");
    }
  }
  if (Find(body, "prompt_logprobs") != nullptr) {
    return Invalid("`prompt_logprobs` is not supported here; use `echo` with `logprobs`");
  }
  const Json* best_of = Find(body, "best_of");
  if (best_of != nullptr && *best_of != 1 && *best_of != body.value("n", Json(1))) {
    return Invalid("`best_of` is not supported; use `n`");
  }
  return absl::OkStatus();
}

absl::Status ReadIds(const Json& list, std::string_view key,
                     google::protobuf::RepeatedField<int64_t>& out) {
  if (!list.is_array()) return Invalid("`", key, "` must be a list of token ids");
  for (const Json& id : list) RETURN_IF_ERROR(ReadValue(id, key, out.Add()));
  return absl::OkStatus();
}

absl::Status ReadPrompt(const Json& body, Request& out) {
  const Json* prompt = Find(body, "prompt");
  if (prompt == nullptr) return Invalid("`prompt` is missing");
  if (prompt->is_array() && !prompt->empty() && !prompt->front().is_number()) {
    if (prompt->size() > 1) return Invalid("several prompts in one request are not supported");
    prompt = &prompt->front();
  }
  if (prompt->is_array()) return ReadIds(*prompt, "prompt", *out.mutable_prompt_token_ids());
  return ReadValue(*prompt, "prompt", out.mutable_prompt());
}

absl::Status ReadLists(const Json& body, Request& out) {
  if (const Json* stop = Find(body, "stop")) {
    for (const Json& one : stop->is_array() ? *stop : Json::array({*stop})) {
      RETURN_IF_ERROR(ReadValue(one, "stop", out.add_stop()));
    }
  }
  if (const Json* ids = Find(body, "stop_token_ids")) {
    RETURN_IF_ERROR(ReadIds(*ids, "stop_token_ids", *out.mutable_stop_token_ids()));
  }
  const Json* biases = Find(body, "logit_bias");
  if (biases == nullptr) return absl::OkStatus();
  if (!biases->is_object()) return Invalid("`logit_bias` must map token ids to numbers");
  for (const auto& [key, bias] : biases->items()) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) return Invalid("the keys of `logit_bias` must be token ids");
    RETURN_IF_ERROR(ReadValue(bias, "logit_bias", &(*out.mutable_logit_bias())[id]));
  }
  return absl::OkStatus();
}

template <typename T>
using Field = std::pair<const char*, void (Request::*)(T)>;

template <typename T>
absl::Status ReadScalars(const Json& body, std::initializer_list<Field<T>> fields, Request& out) {
  for (const auto& [key, set] : fields) {
    if (Find(body, key) == nullptr) continue;
    T value{};
    RETURN_IF_ERROR(ReadField(body, key, &value));
    (out.*set)(value);
  }
  return absl::OkStatus();
}

absl::Status ReadSampling(const Json& body, Request& out) {
  // OpenAI's default. An explicit null means no limit.
  if (!body.contains("max_tokens")) out.set_max_tokens(16);
  RETURN_IF_ERROR(ReadScalars<int>(body,
                                   {{"max_tokens", &Request::set_max_tokens},
                                    {"min_tokens", &Request::set_min_tokens},
                                    {"n", &Request::set_n},
                                    {"top_k", &Request::set_top_k},
                                    {"logprobs", &Request::set_logprobs},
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
  RETURN_IF_ERROR(ReadScalars<bool>(body,
                                    {{"ignore_eos", &Request::set_ignore_eos},
                                     {"add_special_tokens", &Request::set_add_special_tokens},
                                     {"skip_special_tokens", &Request::set_skip_special_tokens}},
                                    out));
  RETURN_IF_ERROR(ReadScalars<int64_t>(body, {{"seed", &Request::set_seed}}, out));
  return ReadField(body, "cache_salt", out.mutable_cache_salt());
}

}  // namespace

absl::StatusOr<CompletionRequest> ParseCompletionRequest(const Json& body) {
  CompletionRequest request;
  RETURN_IF_ERROR(RefuseUnsupported(body));
  RETURN_IF_ERROR(ReadPrompt(body, request.generate));
  RETURN_IF_ERROR(ReadLists(body, request.generate));
  RETURN_IF_ERROR(ReadSampling(body, request.generate));
  RETURN_IF_ERROR(ReadField(body, "stream", &request.stream));
  RETURN_IF_ERROR(ReadField(body, "echo", &request.echo));
  RETURN_IF_ERROR(ReadField(body, "return_token_ids", &request.return_token_ids));
  if (const Json* options = Find(body, "stream_options")) {
    RETURN_IF_ERROR(ReadField(*options, "include_usage", &request.stream_usage));
  }
  if (request.echo && request.generate.has_logprobs()) {
    request.generate.set_prompt_logprobs(request.generate.logprobs());
  }
  return request;
}

}  // namespace shardwell

#include "coordinator/api/openai/unsupported_fields.h"

#include <string_view>

#include "base/status.h"

namespace shardwell {
namespace {

struct UnsupportedField {
  std::string_view key;
  // What to do in its place, if anything.
  std::string_view remedy;
};

constexpr UnsupportedField kUnsupportedFields[] = {
    {"audio"},
    {"best_of", "use `n`"},
    {"ec_transfer_params"},
    {"function_call", "use `tool_choice`"},
    {"functions", "use `tools`"},
    {"guided_whitespace_pattern"},
    {"kv_transfer_params"},
    {"logits_processors"},
    {"logprob_token_ids", "ask for the likeliest tokens, or score each with `prompt_logprobs`"},
    {"modalities"},
    {"prompt_embeds"},
    {"repetition_detection"},
    {"return_prompt_text", "set `return_token_ids`, and send the prompt's ids to /detokenize"},
    {"structural_tag", "use `tools`, or a `grammar` in `structured_outputs`"},
    {"suffix", "write the model's fill-in-the-middle tokens in the prompt"},
    {"use_beam_search"},
    {"verbosity"},
    {"vllm_xargs"},
    {"web_search_options"}};

// Returns whether the member `key` of `body` is absent, or asks for what the server does anyway.
bool HasDefaultValue(const Json& body, std::string_view key) {
  const Json& value = MemberOrNull(body, key);
  // Even an empty object switches the search on.
  if (key == "web_search_options") return value.is_null();
  if (AsksForNothing(value)) return true;
  if (key == "best_of") return JsonEquals(value, 1) || JsonEquals(value, MemberOrNull(body, "n"));
  if (key == "function_call") return value == "none" || value == "auto";
  if (key == "modalities") return AsList(value).size() == 1 && AsList(value)[0] == "text";
  if (key == "repetition_detection") {
    const Json* size = Find(value, "max_pattern_size");
    return value.is_object() && (size == nullptr || JsonEquals(*size, 0));
  }
  return key == "verbosity" && value == "medium";
}

}  // namespace

bool AsksForNothing(const Json& value) {
  if (value.is_bool()) return !value.get_bool();
  return value.is_string() ? value.get_string().empty() : IsEmpty(value);
}

absl::Status RefuseUnsupported(const Json& body) {
  for (const auto& [key, remedy] : kUnsupportedFields) {
    if (HasDefaultValue(body, key)) continue;
    return InvalidField(key, "is not supported; ", remedy.empty() ? "leave it out" : remedy);
  }
  return absl::OkStatus();
}

}  // namespace shardwell

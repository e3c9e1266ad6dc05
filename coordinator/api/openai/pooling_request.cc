// Checks the types of the fields. Their values are checked with those of a gRPC request.
#include "coordinator/api/openai/pooling_request.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "coordinator/api/openai/request_fields.h"
#include "coordinator/api/openai/unsupported_fields.h"

namespace shardwell {
namespace {

absl::Status ReadOptions(const Json& body, v1::PoolingOptions& out) {
  using Options = v1::PoolingOptions;
  RETURN_IF_ERROR(
      ReadScalars<int>(body,
                       {{"truncate_prompt_tokens", &Options::set_truncate_prompt_tokens},
                        {"priority", &Options::set_priority}},
                       out));
  RETURN_IF_ERROR(
      ReadScalars<bool>(body, {{"add_special_tokens", &Options::set_add_special_tokens}}, out));
  ASSIGN_OR_RETURN(const auto side, ReadTruncationSide(body));
  if (side) out.set_truncation_side(*side);
  RETURN_IF_ERROR(ReadField(body, "cache_salt", out.mutable_cache_salt()));
  return ReadField(body, "request_id", out.mutable_request_id());
}

// Checks that the field `key` is absent, or has one of the `supported` values.
absl::Status CheckChoice(const Json& body, std::string_view key,
                         std::initializer_list<std::string_view> supported) {
  std::string value(*supported.begin());
  RETURN_IF_ERROR(ReadField(body, key, &value));
  if (std::ranges::count(supported, value) > 0) return absl::OkStatus();
  return InvalidField(key, "must be ", absl::StrJoin(supported, " or "));
}

// Reads a text, or a list of texts. Cohere's clients may wrap each in an object.
absl::Status ReadTexts(const Json& body, std::string_view key,
                       google::protobuf::RepeatedPtrField<std::string>& out) {
  const Json* texts = Find(body, key);
  if (texts == nullptr) return InvalidField(key, "is missing");
  for (const Json& entry : AsList(*texts)) {
    const Json* wrapped = Find(entry, "text");
    RETURN_IF_ERROR(ReadValue(wrapped != nullptr ? *wrapped : entry, key, out.Add()));
  }
  return absl::OkStatus();
}

// Returns the first of `keys` that `body` has, or else the first of them.
std::string_view FirstPresent(const Json& body, std::initializer_list<std::string_view> keys) {
  const auto* found = std::ranges::find_if(
      keys, [&body](std::string_view key) { return Find(body, key) != nullptr; });
  return found != keys.end() ? *found : *keys.begin();
}

// Reads the instruction, which vLLM's clients may also give as a variable of the template.
absl::Status ReadInstruction(const Json& body, v1::ScoreRequest& out) {
  const Json& variables = MemberOrNull(body, "chat_template_kwargs");
  for (const auto& [name, value] : SortedMembers(variables)) {
    if (name != "instruction")
      return InvalidField("chat_template_kwargs", "may have only `instruction` here");
  }
  for (const Json* holder : {&variables, &body}) {
    if (const Json& given = MemberOrNull(*holder, "instruction"); !AsksForNothing(given))
      RETURN_IF_ERROR(ReadValue(given, "instruction", out.mutable_instruction()));
  }
  return absl::OkStatus();
}

absl::StatusOr<RerankRequest> ReadPairs(const Json& body, std::string_view queries,
                                        std::string_view documents) {
  using Request = v1::ScoreRequest;
  RerankRequest request{.queries_key = queries, .documents_key = documents};
  Request& out = request.message;
  RETURN_IF_ERROR(ReadTexts(body, queries, *out.mutable_queries()));
  RETURN_IF_ERROR(ReadTexts(body, documents, *out.mutable_documents()));
  RETURN_IF_ERROR(ReadInstruction(body, out));
  RETURN_IF_ERROR(ReadScalars<bool>(body,
                                    {{"activation", &Request::set_use_activation},
                                     {"use_activation", &Request::set_use_activation}},
                                    out));
  RETURN_IF_ERROR(ReadScalars<int>(body,
                                   {{"max_tokens_per_query", &Request::set_max_tokens_per_query},
                                    {"max_tokens_per_doc", &Request::set_max_tokens_per_doc}},
                                   out));
  RETURN_IF_ERROR(ReadOptions(body, *out.mutable_options()));
  return request;
}

}  // namespace

absl::StatusOr<EmbeddingsRequest> ParseEmbeddingsRequest(const RequestBody& body) {
  using Request = v1::EmbedRequest;
  const Json& json = body.json;
  EmbeddingsRequest request;
  Request& out = request.message;
  if (Find(json, "messages") != nullptr) RETURN_IF_ERROR(ReadChat(body, *out.mutable_chat()));
  if (const Json* input = Find(json, "input")) {
    // In a message, an empty list of ids would be taken for the empty text.
    const auto is_empty_list = [](const Json& value) { return value.is_array() && IsEmpty(value); };
    if (is_empty_list(*input) || std::ranges::any_of(AsList(*input), is_empty_list))
      return InvalidField("input", "must not be an empty list, or have one");
    RETURN_IF_ERROR(ReadPromptList(*input, "input", *out.mutable_inputs()));
  } else if (!out.has_chat()) {
    return InvalidField("input", "is missing");
  }
  RETURN_IF_ERROR(CheckChoice(json, "encoding_format", {"float", "base64"}));
  RETURN_IF_ERROR(CheckChoice(json, "embed_dtype", {"float32"}));
  RETURN_IF_ERROR(CheckChoice(json, "endianness", {"native", "little"}));
  request.as_base64 = MemberOrNull(json, "encoding_format") == "base64";
  RETURN_IF_ERROR(ReadScalars<int>(json, {{"dimensions", &Request::set_dimensions}}, out));
  RETURN_IF_ERROR(ReadScalars<bool>(
      json, {{"normalize", &Request::set_normalize}, {"use_activation", &Request::set_normalize}},
      out));
  RETURN_IF_ERROR(ReadOptions(json, *out.mutable_options()));
  return request;
}

absl::StatusOr<RerankRequest> ParseScoreRequest(const RequestBody& body) {
  return ReadPairs(body.json, FirstPresent(body.json, {"queries", "text_1", "data_1"}),
                   FirstPresent(body.json, {"documents", "items", "text_2", "data_2"}));
}

absl::StatusOr<RerankRequest> ParseRerankRequest(const RequestBody& body) {
  ASSIGN_OR_RETURN(RerankRequest request, ReadPairs(body.json, "query", "documents"));
  if (request.message.queries_size() != 1) return InvalidField("query", "must be one text");
  RETURN_IF_ERROR(ReadField(body.json, "top_n", &request.top_n));
  if (request.top_n < 0) return InvalidField("top_n", "must not be negative");
  RETURN_IF_ERROR(ReadField(body.json, "return_documents", &request.return_documents));
  return request;
}

}  // namespace shardwell

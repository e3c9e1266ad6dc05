// Builds the structural tag for an answer. xgrammar calls each node of such a tag a "format".
#include "text/grammar/answer_grammar.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "text/grammar/pattern_size.h"
#include "text/grammar/schema.h"

namespace shardwell {
namespace {

// These build the formats of an xgrammar structural tag.
Json Either(JsonArray parts) { return {{"type", "or"}, {"elements", std::move(parts)}}; }
Json Sequence(JsonArray parts) { return {{"type", "sequence"}, {"elements", std::move(parts)}}; }
Json Regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }
Json AnyText() { return {{"type", "any_text"}}; }
Json Tag(std::string_view begin, Json content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", end}};
}

// Returns the text of a structural tag whose root is `format`. Keys keep their order, because a
// schema's properties are generated in that order.
std::string ToStructuralTag(Json format) {
  return DumpJsonAsParsed({{"type", "structural_tag"}, {"format", std::move(format)}});
}

// Returns whether a tool's parameters say anything about the shape of its arguments. Text that does
// not parse counts as doing so, so that PrepareSchema reports the error.
bool ConstrainsArguments(std::string_view parameters) {
  if (parameters.empty()) return false;
  const absl::StatusOr<Json> schema = ParseJson(parameters);
  if (!schema.ok()) return true;
  return std::ranges::any_of(
      std::array{"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf"},
      [&schema](const char* keyword) { return Find(*schema, keyword) != nullptr; });
}

// Returns xgrammar's name for the syntax in which a schema's values are written.
std::string_view SchemaStyleOf(ToolFormat::Syntax syntax) {
  using Syntax = ToolFormat::Syntax;
  if (syntax == Syntax::kGlm) return "glm_xml";
  if (syntax == Syntax::kQwenXml) return "qwen_xml";
  return syntax == Syntax::kGemma ? "gemma" : "json";
}

// Holds the state of one call to DescribeAnswer.
class GrammarSourceBuilder {
 public:
  GrammarSourceBuilder(const OutputFormat& output, const AnswerRules& rules)
      : output_(output), rules_(rules) {}

  absl::StatusOr<GrammarSource> Build() {
    ASSIGN_OR_RETURN(const Json answer, AnswerBodyFormat());
    source_.tag = ToStructuralTag(PrependReasoning(answer));
    return std::move(source_);
  }

 private:
  // Adds to the total size of the schemas and choices, and fails if that exceeds the limit.
  absl::Status CountBytes(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= kMaxSchemaBytes) return absl::OkStatus();
    return Invalid("the schemas, patterns and choices are larger than ", kMaxSchemaBytes,
                   " bytes in all");
  }

  // Returns the format for values that fit the JSON schema `text`.
  absl::StatusOr<Json> SchemaFormat(std::string_view text, std::string_view style, bool strict) {
    RETURN_IF_ERROR(CountBytes(text.size()));
    ASSIGN_OR_RETURN(Json schema, PrepareSchema(text, {.strict = strict,
                                                       .lengths_as_patterns = style == "gemma"}));
    Json format = {{"type", "json_schema"},
                   {"json_schema", std::move(schema)},
                   {"style", style},
                   {"max_whitespace_cnt", kMaxJsonSpaces}};
    if (strict) source_.strict_parts.push_back(ToStructuralTag(format));
    return format;
  }

  // Returns the format for the request's schema, regular expression or choices.
  absl::StatusOr<Json> StructuredOutputFormat() {
    if (output_.json_schema) return SchemaFormat(*output_.json_schema, "json", /*strict=*/true);
    if (output_.regex) {
      RETURN_IF_ERROR(CheckPattern(*output_.regex));
      source_.strict_parts.push_back(ToStructuralTag(Regex(*output_.regex)));
      return Regex(*output_.regex);
    }
    JsonArray choices;
    for (const std::string& choice : output_.choices) {
      RETURN_IF_ERROR(CountBytes(choice.size() + 1));
      choices.push_back({{"type", "const_string"}, {"value", choice}});
    }
    return Either(std::move(choices));
  }

  // Returns a tag for each tool, which matches one call to that tool.
  absl::StatusOr<JsonArray> CallTags() {
    const ToolFormat& format = *rules_.format.tools;
    JsonArray tags;
    for (const Tool& tool : rules_.tools) {
      std::string_view parameters = tool.parameters;
      if (!ConstrainsArguments(parameters)) {
        parameters = R"({"type":"object","properties":{}})";
      }
      const absl::StatusOr<Json> arguments =
          SchemaFormat(parameters, SchemaStyleOf(format.syntax), tool.strict);
      RETURN_IF_ERROR(
          Annotate(arguments.status(), absl::StrCat("the parameters of `", tool.name, "`")));
      tags.push_back(Tag(absl::StrCat(format.before_name, tool.name, format.after_name), *arguments,
                         format.after_arguments));
    }
    return tags;
  }

  // Returns the format for what follows the reasoning: structured output, calls, or free text with
  // calls.
  absl::StatusOr<Json> AnswerBodyFormat() {
    absl::StatusOr<Json> output =
        rules_.must_call || output_.empty() ? Json() : StructuredOutputFormat();
    RETURN_IF_ERROR(Annotate(output.status(), "the output format"));
    const ToolFormat* format = rules_.format.tools;
    if (format == nullptr) return output;
    ASSIGN_OR_RETURN(const JsonArray tags, CallTags());
    const bool single_call = !rules_.parallel_calls;
    Json calls = {{"type", "tags_with_separator"},
                  {"tags", tags},
                  {"separator", format->separator},
                  {"at_least_one", true},
                  {"stop_after_first", single_call}};
    if (rules_.must_call) return calls;
    if (!output->is_null()) return Either({*output, calls});
    // Text is free until the call marker appears, and a valid call must then follow.
    if (!format->begin.empty()) {
      return Json{{"type", "triggered_tags"},
                  {"triggers", JsonArray{format->begin}},
                  {"tags", tags},
                  {"stop_after_first", single_call}};
    }
    // Without a marker, the answer is calls, or text that starts with neither a brace nor white
    // space.
    return Either({calls, Sequence({Regex(R"([^{ \t\n\v\f\r])"), AnyText()})});
  }

  // Returns a format for unconstrained reasoning and then `answer`. The reasoning is optional
  // unless the prompt has opened it.
  Json PrependReasoning(const Json& answer) const {
    const ReasoningFormat* format = rules_.format.reasoning;
    if (format == nullptr) return answer;
    const Json reasoning =
        Sequence({Tag(rules_.starts_in_reasoning ? "" : format->begin, AnyText(), format->end),
                  Regex(R"(\n{0,2})")});
    if (rules_.starts_in_reasoning) return Sequence({reasoning, answer});
    return Sequence({Json{{"type", "optional"}, {"content", reasoning}}, answer});
  }

  const OutputFormat& output_;
  const AnswerRules& rules_;
  GrammarSource source_;
  size_t bytes_ = 0;
};

}  // namespace

bool NeedsGrammar(const OutputFormat& output, const AnswerRules& rules) {
  return !output.empty() || rules.must_call || rules.excludes_tools ||
         std::ranges::any_of(rules.tools, &Tool::strict);
}

absl::StatusOr<GrammarSource> DescribeAnswer(const OutputFormat& output, const AnswerRules& rules) {
  return GrammarSourceBuilder(output, rules).Build();
}

}  // namespace shardwell

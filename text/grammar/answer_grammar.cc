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
std::string Whole(Json format) {
  return DumpJsonAsParsed({{"type", "structural_tag"}, {"format", std::move(format)}});
}

// Returns whether a tool's parameters say anything about the shape of its arguments.
bool ConstrainsArguments(std::string_view parameters) {
  const Json schema = ParseJson(parameters).value_or(Json());
  return std::ranges::any_of(
      std::array{"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf"},
      [&schema](const char* keyword) { return Find(schema, keyword) != nullptr; });
}

std::string_view StyleOf(ToolFormat::Syntax syntax) {
  using Syntax = ToolFormat::Syntax;
  if (syntax == Syntax::kGlm) return "glm_xml";
  if (syntax == Syntax::kQwenXml) return "qwen_xml";
  return syntax == Syntax::kGemma ? "gemma" : "json";
}

class Describer {
 public:
  Describer(const OutputFormat& output, const AnswerRules& rules)
      : output_(output), rules_(rules) {}

  absl::StatusOr<GrammarSource> Run() {
    ASSIGN_OR_RETURN(const Json answer, Answer());
    source_.tag = Whole(AfterReasoning(answer));
    return std::move(source_);
  }

 private:
  absl::Status Count(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= kMaxSchemaBytes) return absl::OkStatus();
    return Invalid("the schemas, patterns and choices are larger than ", kMaxSchemaBytes,
                   " bytes in all");
  }

  absl::StatusOr<Json> Schema(std::string_view text, std::string_view style, bool strict) {
    RETURN_IF_ERROR(Count(text.size()));
    ASSIGN_OR_RETURN(Json schema, PrepareSchema(text, {.strict = strict,
                                                       .lengths_as_patterns = style == "gemma"}));
    Json format = {{"type", "json_schema"},
                   {"json_schema", std::move(schema)},
                   {"style", style},
                   {"max_whitespace_cnt", kMaxJsonSpaces}};
    if (strict) source_.strict_parts.push_back(Whole(format));
    return format;
  }

  absl::StatusOr<Json> Output() {
    if (output_.json_schema) return Schema(*output_.json_schema, "json", /*strict=*/true);
    if (output_.regex) {
      RETURN_IF_ERROR(CheckPattern(*output_.regex));
      source_.strict_parts.push_back(Whole(Regex(*output_.regex)));
      return Regex(*output_.regex);
    }
    JsonArray choices;
    for (const std::string& choice : output_.choices) {
      RETURN_IF_ERROR(Count(choice.size() + 1));
      choices.push_back({{"type", "const_string"}, {"value", choice}});
    }
    return Either(std::move(choices));
  }

  // A tag for each tool.
  absl::StatusOr<JsonArray> Calls() {
    const ToolFormat& format = *rules_.format.tools;
    JsonArray tags;
    for (const Tool& tool : rules_.tools) {
      std::string_view parameters = tool.parameters;
      if (!ConstrainsArguments(parameters)) {
        parameters = R"({"type":"object","properties":{}})";
      }
      const absl::StatusOr<Json> arguments =
          Schema(parameters, StyleOf(format.syntax), tool.strict);
      RETURN_IF_ERROR(
          Annotate(arguments.status(), absl::StrCat("the parameters of `", tool.name, "`")));
      tags.push_back(Tag(absl::StrCat(format.before_name, tool.name, format.after_name), *arguments,
                         format.after_arguments));
    }
    return tags;
  }

  absl::StatusOr<Json> Answer() {
    absl::StatusOr<Json> output = rules_.must_call || output_.empty() ? Json() : Output();
    RETURN_IF_ERROR(Annotate(output.status(), "the output format"));
    const ToolFormat* format = rules_.format.tools;
    if (format == nullptr) return output;
    ASSIGN_OR_RETURN(const JsonArray tags, Calls());
    const bool once = !rules_.parallel_calls;
    Json calls = {{"type", "tags_with_separator"},
                  {"tags", tags},
                  {"separator", format->separator},
                  {"at_least_one", true},
                  {"stop_after_first", once}};
    if (rules_.must_call) return calls;
    if (!output->is_null()) return Either({*output, calls});
    if (!format->begin.empty()) {
      return Json{{"type", "triggered_tags"},
                  {"triggers", JsonArray{format->begin}},
                  {"tags", tags},
                  {"stop_after_first", once}};
    }
    return Either({calls, Sequence({Regex(R"([^{ \t\n\v\f\r])"), AnyText()})});
  }

  Json AfterReasoning(const Json& answer) const {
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
  return !output.empty() || rules.must_call || std::ranges::any_of(rules.tools, &Tool::strict);
}

absl::StatusOr<GrammarSource> DescribeAnswer(const OutputFormat& output, const AnswerRules& rules) {
  return Describer(output, rules).Run();
}

}  // namespace shardwell

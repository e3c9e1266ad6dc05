#include "text/grammar/answer_grammar.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "text/grammar/pattern_size.h"
#include "text/grammar/schema.h"

namespace shardwell {
namespace {

// Formats are built as text, which keeps the order of each schema's keys.
template <typename... Members>
std::string Format(std::string_view type, const Members&... members) {
  return absl::StrCat(R"({"type":")", type, "\"", absl::StrCat(",", members)..., "}");
}
std::string Member(std::string_view key, std::string_view json) {
  return absl::StrCat("\"", key, "\":", json);
}
std::string Text(std::string_view key, std::string_view text) {
  return Member(key, DumpJson(text));
}
std::string List(std::string_view key, const std::vector<std::string>& parts) {
  return Member(key, absl::StrCat("[", absl::StrJoin(parts, ","), "]"));
}
std::string Either(const std::vector<std::string>& parts) {
  return Format("or", List("elements", parts));
}
std::string Sequence(const std::vector<std::string>& parts) {
  return Format("sequence", List("elements", parts));
}
std::string Regex(std::string_view pattern) { return Format("regex", Text("pattern", pattern)); }
std::string Tag(std::string_view begin, std::string_view content, std::string_view end) {
  return Format("tag", Text("begin", begin), Member("content", content), Text("end", end));
}
std::string Whole(std::string_view format) {
  return Format("structural_tag", Member("format", format));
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
    ASSIGN_OR_RETURN(const std::string answer, Answer());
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

  absl::StatusOr<std::string> Schema(std::string_view text, std::string_view style, bool strict) {
    RETURN_IF_ERROR(Count(text.size()));
    ASSIGN_OR_RETURN(
        const std::string schema,
        PrepareSchema(text, {.strict = strict, .lengths_as_patterns = style == "gemma"}));
    std::string format = Format("json_schema", Member("json_schema", schema), Text("style", style),
                                Member("max_whitespace_cnt", absl::StrCat(kMaxJsonSpaces)));
    if (strict) source_.strict_parts.push_back(Whole(format));
    return format;
  }

  absl::StatusOr<std::string> Output() {
    if (output_.json_schema) return Schema(*output_.json_schema, "json", /*strict=*/true);
    if (output_.regex) {
      RETURN_IF_ERROR(CheckPattern(*output_.regex));
      source_.strict_parts.push_back(Whole(Regex(*output_.regex)));
      return Regex(*output_.regex);
    }
    std::vector<std::string> choices;
    for (const std::string& choice : output_.choices) {
      RETURN_IF_ERROR(Count(choice.size() + 1));
      choices.push_back(Format("const_string", Text("value", choice)));
    }
    return Either(choices);
  }

  // A tag for each tool.
  absl::StatusOr<std::vector<std::string>> Calls() {
    const ToolFormat& format = *rules_.format.tools;
    std::vector<std::string> tags;
    for (const Tool& tool : rules_.tools) {
      std::string_view parameters = tool.parameters;
      const auto has = [&](const char* word) { return !RawMember(parameters, word).empty(); };
      if (std::ranges::none_of(
              std::array{"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf"},
              has)) {
        parameters = R"({"type":"object","properties":{}})";
      }
      const absl::StatusOr<std::string> arguments =
          Schema(parameters, StyleOf(format.syntax), tool.strict);
      RETURN_IF_ERROR(
          Annotate(arguments.status(), absl::StrCat("the parameters of `", tool.name, "`")));
      tags.push_back(Tag(absl::StrCat(format.before_name, tool.name, format.after_name), *arguments,
                         format.after_arguments));
    }
    return tags;
  }

  absl::StatusOr<std::string> Answer() {
    absl::StatusOr<std::string> output = rules_.must_call || output_.empty() ? "" : Output();
    RETURN_IF_ERROR(Annotate(output.status(), "the output format"));
    const ToolFormat* format = rules_.format.tools;
    if (format == nullptr) return output;
    ASSIGN_OR_RETURN(const std::vector<std::string> tags, Calls());
    const std::string once = Member("stop_after_first", rules_.parallel_calls ? "false" : "true");
    std::string calls =
        Format("tags_with_separator", List("tags", tags), Text("separator", format->separator),
               Member("at_least_one", "true"), once);
    if (rules_.must_call) return calls;
    if (!output->empty()) return Either({*output, calls});
    if (!format->begin.empty()) {
      return Format("triggered_tags", List("triggers", {DumpJson(format->begin)}),
                    List("tags", tags), once);
    }
    return Either({calls, Sequence({Regex(R"([^{ \t\n\v\f\r])"), Format("any_text")})});
  }

  std::string AfterReasoning(const std::string& answer) const {
    const ReasoningFormat* format = rules_.format.reasoning;
    if (format == nullptr) return answer;
    const std::string reasoning = Sequence(
        {Tag(rules_.starts_in_reasoning ? "" : format->begin, Format("any_text"), format->end),
         Regex(R"(\n{0,2})")});
    return Sequence(
        {rules_.starts_in_reasoning ? reasoning : Format("optional", Member("content", reasoning)),
         answer});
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

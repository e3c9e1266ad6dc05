// Builds the structural tag for an answer. xgrammar calls each node of such a tag a "format".
#include "text/grammar/answer_tag.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "base/status.h"
#include "text/grammar/regex_grammar.h"
#include "text/grammar/schema_grammar.h"
#include "text/grammar/user_grammar.h"

namespace shardwell::grammar {
namespace {

// These build the formats of an xgrammar structural tag.
Json Either(JsonArray parts) { return {{"type", "or"}, {"elements", std::move(parts)}}; }
Json InOrder(JsonArray parts) { return {{"type", "sequence"}, {"elements", std::move(parts)}}; }
Json Matching(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }
Json Constant(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json Grammar(std::string_view text, std::string_view syntax = "ebnf") {
  return {{"type", "grammar"}, {"grammar", text}, {"syntax", syntax}};
}
Json AnyText() { return {{"type", "any_text"}}; }
Json Tag(std::string_view begin, Json content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", end}};
}

std::string EscapeForRegex(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (absl::ascii_ispunct(c)) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

// Holds the state of one call to BuildAnswerTag.
class TagBuilder {
 public:
  explicit TagBuilder(const GrammarSource& source) : output_(source.output), rules_(source.rules) {}

  absl::StatusOr<AnswerTag> Build() {
    ASSIGN_OR_RETURN(const Json answer, AnswerBodyFormat());
    return AnswerTag{DumpJson({{"type", "structural_tag"}, {"format", PrependReasoning(answer)}}),
                     std::move(automata_)};
  }

 private:
  // Returns the format for the request's schema, regular expression, grammar or choices.
  absl::StatusOr<Json> StructuredOutputFormat() {
    if (output_.json_schema) {
      GrammarParts parts(ToolFormat::Syntax::kJson, automata_);
      ASSIGN_OR_RETURN(const Symbol value, AddSchemaRules(*output_.json_schema, {}, parts));
      return Grammar(parts.grammar.Print(value));
    }
    if (output_.regex) {
      const absl::StatusOr<std::string> rules = RegexToEbnf(*output_.regex, automata_);
      RETURN_IF_ERROR(Annotate(rules.status(), "the pattern cannot be used"));
      return Grammar(*rules);
    }
    if (output_.grammar) {
      const absl::StatusOr<UserGrammar> given = CheckUserGrammar(*output_.grammar);
      RETURN_IF_ERROR(Annotate(given.status(), "the grammar cannot be used"));
      return Grammar(given->text, given->is_lark ? "lark" : "ebnf");
    }
    JsonArray choices;
    for (const std::string& choice : output_.choices) choices.push_back(Constant(choice));
    return Either(std::move(choices));
  }

  // Returns a tag that matches one call to any of the tools.
  absl::StatusOr<Json> CallTag() {
    const ToolFormat& format = *rules_.format.tools;
    GrammarParts parts(format.syntax, automata_);
    std::vector<Sequence> calls;
    // The tools share this rule, so that its masks are compiled once.
    const Symbol after_name = parts.grammar.Rule({{Symbol::Literal(format.after_name)}});
    for (const Tool& tool : rules_.tools) {
      const absl::StatusOr<Symbol> arguments =
          AddSchemaRules(tool.parameters.empty() ? "{}" : tool.parameters,
                         {Level::kArguments, tool.strict}, parts);
      RETURN_IF_ERROR(
          Annotate(arguments.status(), absl::StrCat("the parameters of `", tool.name, "`")));
      calls.push_back({Symbol::Literal(tool.name), after_name, *arguments});
    }
    return Tag(format.before_name,
               Grammar(parts.grammar.Print(parts.grammar.Rule(std::move(calls)))),
               format.after_arguments);
  }

  // Returns the format for what follows the reasoning: structured output, calls, or free text with
  // calls.
  absl::StatusOr<Json> AnswerBodyFormat() {
    absl::StatusOr<Json> output =
        rules_.must_call || output_.empty() ? Json() : StructuredOutputFormat();
    RETURN_IF_ERROR(Annotate(output.status(), "the output format"));
    const ToolFormat* format = rules_.format.tools;
    if (format == nullptr) return output;
    JsonArray tags;
    ASSIGN_OR_RETURN(tags.emplace_back(nullptr), CallTag());
    const bool single_call = !rules_.parallel_calls;
    Json calls = {{"type", "tags_with_separator"},
                  {"tags", tags},
                  {"separator", format->separator},
                  {"at_least_one", true},
                  {"stop_after_first", single_call}};
    if (!format->before_calls.empty())
      calls = InOrder({Constant(format->before_calls), calls, Constant(format->after_calls)});
    if (rules_.must_call) return calls;
    if (!output->is_null()) return Either({*output, calls});
    // Text is free until the call marker appears, and a valid call must then follow.
    if (!format->begin.empty()) {
      return Json{{"type", "triggered_tags"},
                  {"triggers", JsonArray{format->begin}},
                  {"tags", tags},
                  {"stop_after_first", single_call}};
    }
    ASSIGN_OR_RETURN(const Json text, TextWithoutCalls());
    return Either({calls, text});
  }

  // Returns the format for an answer that is no call, where calls have no marker. The parser looks
  // for such a call after white space and after reasoning, so the text starts with none of the
  // three.
  absl::StatusOr<Json> TextWithoutCalls() {
    const ToolFormat& tools = *rules_.format.tools;
    const std::string_view call =
        tools.before_calls.empty() ? tools.before_name : tools.before_calls;
    std::string starts = absl::StrCat(R"([\t-\r ]|)", EscapeForRegex(call.substr(0, 1)));
    if (const ReasoningFormat* reasoning = rules_.format.reasoning)
      absl::StrAppend(&starts, "|", EscapeForRegex(reasoning->begin));
    ASSIGN_OR_RETURN(const std::string rules,
                     RegexToEbnf(absl::StrCat("(?!", starts, ").+"), automata_));
    return Grammar(rules);
  }

  // Returns a format for unconstrained reasoning and then `answer`. The reasoning is optional
  // unless the prompt has opened it.
  Json PrependReasoning(const Json& answer) const {
    const ReasoningFormat* format = rules_.format.reasoning;
    if (format == nullptr) return answer;
    const Json reasoning =
        InOrder({Tag(rules_.starts_in_reasoning ? "" : format->begin, AnyText(), format->end),
                 Matching(R"(\n{0,2})")});
    if (rules_.starts_in_reasoning) return InOrder({reasoning, answer});
    return InOrder({Json{{"type", "optional"}, {"content", reasoning}}, answer});
  }

  const OutputFormat& output_;
  const AnswerRules& rules_;
  NamedAutomata automata_;
};

}  // namespace

absl::StatusOr<AnswerTag> BuildAnswerTag(const GrammarSource& source) {
  return TagBuilder(source).Build();
}

}  // namespace shardwell::grammar

// A small parser for each tagged syntax. Each converts the arguments to a JSON object.
#include "text/answer/tagged_call.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

constexpr std::string_view kGemmaQuote = "<|\"|>";

// A read position in a text that it does not own.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  // Skips white space, and returns whether nothing is left.
  bool AtEnd() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return rest_.empty();
  }

  // Skips white space, and consumes `word` if it comes next.
  bool Accept(std::string_view word) { return !AtEnd() && absl::ConsumePrefix(&rest_, word); }

  // Consumes the text up to and including `word`, and returns the part before `word`. Returns
  // nullopt if `word` does not occur.
  std::optional<std::string_view> ReadThrough(std::string_view word) {
    const size_t at = rest_.find(word);
    if (at == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(at + word.size())).substr(0, at);
  }

  // Consumes the text before the first of the characters in `delimiters`, and returns it without
  // surrounding white space.
  std::string_view ReadUntilAny(std::string_view delimiters) {
    const size_t at = std::min(rest_.find_first_of(delimiters), rest_.size());
    return absl::StripAsciiWhitespace(std::exchange(rest_, rest_.substr(at)).substr(0, at));
  }

 private:
  std::string_view rest_;
};

// The facts in a parameter's schema that decide how its text is converted to JSON.
struct ParameterType {
  // Adds the facts from `schema` and its subschemas. References are resolved in `root`.
  void Collect(const Json& root, const Json& schema) {
    if (!schema.is_object() || --visits_left < 0) return;
    if (const Json& reference = MemberOrNull(schema, "$ref"); reference.is_string())
      CollectReference(root, reference.get_string());
    for (const Json& part : AsList(MemberOrNull(schema, "allOf"))) Collect(root, part);
    for (const Json& part : AsList(MemberOrNull(schema, "anyOf"))) Collect(root, part);
    const Json& length = MemberOrNull(schema, "maxLength");
    if (length.is_uint64() || (length.is_int64() && length.get_int64() >= 0))
      max_length = length.to_number<size_t>();
    for (const Json& part : AsList(MemberOrNull(schema, "oneOf"))) Collect(root, part);

    for (const char* keyword : {"const", "enum", "pattern", "format"})
      strip_whitespace |= HasMember(schema, keyword);
    if (HasMember(schema, "const")) types.emplace(JsonTypeName(schema.at("const")));
    for (const Json& value : AsList(MemberOrNull(schema, "enum")))
      types.emplace(JsonTypeName(value));
    for (const Json& type : AsList(MemberOrNull(schema, "type"))) {
      if (type.is_string())
        types.emplace(type == "integer" ? "number" : type.get_string().subview());
    }
  }

  // Collects from the definition that the last segment of `reference` names.
  void CollectReference(const Json& root, std::string_view reference) {
    for (const char* section : {"$defs", "definitions"}) {
      const Json* definitions = Find(root, section);
      const Json* target = definitions != nullptr
                               ? Find(*definitions, reference.substr(reference.rfind('/') + 1))
                               : nullptr;
      if (target != nullptr) Collect(root, *target);
    }
  }

  // The JSON types that the schema allows, named as by JsonTypeName.
  std::set<std::string> types;
  // White space around a string is part of its value, unless the schema fixes the string's form,
  // which sets `strip_whitespace`, or the string would exceed `max_length`.
  bool strip_whitespace = false;
  size_t max_length = SIZE_MAX;
  // This bounds the work, since references may form a cycle.
  int visits_left = 256;
};

// Builds the JSON arguments of a call to the tool `name` from keys and values in plain text.
class ArgumentsBuilder {
 public:
  ArgumentsBuilder(std::string_view name, std::span<const Tool> tools) {
    const auto tool = std::ranges::find(tools, name, &Tool::name);
    if (tool != tools.end()) schema_ = ParseJson(tool->parameters).value_or(Json());
  }

  // Adds one argument. Its text is kept as JSON if it parses as a value other than a string, unless
  // the schema allows strings and not that value's type. Otherwise it becomes a string.
  void Add(std::string_view key, std::string_view text) {
    key = absl::StripAsciiWhitespace(key);
    ParameterType parameter;
    const Json* properties = Find(schema_, "properties");
    if (const Json* property = properties != nullptr ? Find(*properties, key) : nullptr)
      parameter.Collect(schema_, *property);
    const std::set<std::string>& types = parameter.types;
    std::string_view stripped = absl::StripAsciiWhitespace(text);
    if (parameter.strip_whitespace || CountCharacters(text) > parameter.max_length) text = stripped;
    if (stripped == "True" || stripped == "False") stripped = stripped == "True" ? "true" : "false";
    // ParseJson skips a byte order mark, which starts with this byte and must not reach the output
    // unquoted.
    const bool is_json = !stripped.starts_with("\xEF");
    const Json value =
        is_json ? ParseJson(stripped, {.strict = true}).value_or(Json("")) : Json("");
    const bool keep_as_json =
        !value.is_string() &&
        (!types.contains("string") || types.contains(std::string(JsonTypeName(value))));
    absl::StrAppend(&members_, members_.empty() ? "" : ", ", QuoteJson(key), ": ",
                    keep_as_json ? stripped : QuoteJson(text));
  }

  std::string json() const { return absl::StrCat("{", members_, "}"); }

 private:
  Json schema_;
  std::string members_;
};

// Parses f<arg_key>x</arg_key><arg_value>1</arg_value>.
std::optional<WholeCall> ParseGlm(Cursor in, std::span<const Tool> tools) {
  const std::string name(in.ReadUntilAny("<"));
  ArgumentsBuilder arguments(name, tools);
  while (in.Accept("<arg_key>")) {
    const auto key = in.ReadThrough("</arg_key>");
    const auto value =
        key && in.Accept("<arg_value>") ? in.ReadThrough("</arg_value>") : std::nullopt;
    if (!value) return std::nullopt;
    arguments.Add(*key, *value);
  }
  if (!in.AtEnd()) return std::nullopt;
  return WholeCall{name, arguments.json()};
}

// Parses <function=f><parameter=x>1</parameter></function>.
std::optional<WholeCall> ParseQwenXml(Cursor in, std::span<const Tool> tools) {
  const auto name = in.Accept("<function=") ? in.ReadThrough(">") : std::nullopt;
  if (!name) return std::nullopt;
  ArgumentsBuilder arguments(*name, tools);
  while (in.Accept("<parameter=")) {
    const auto key = in.ReadThrough(">");
    const auto value = key ? in.ReadThrough("</parameter>") : std::nullopt;
    if (!value) return std::nullopt;
    arguments.Add(*key, absl::StripSuffix(absl::StripPrefix(*value, "\n"), "\n"));
  }
  if (!in.Accept("</function>") || !in.AtEnd()) return std::nullopt;
  return WholeCall{std::string(*name), arguments.json()};
}

bool ReadGemmaValue(Cursor& in, int depth, std::string& json);

// Reads an object or a list whose opening bracket has been consumed, and appends it to `json`.
// Returns false on a syntax error.
bool ReadGemmaContainer(Cursor& in, bool is_object, int depth, std::string& json) {
  const std::string_view close = is_object ? "}" : "]";
  json += is_object ? '{' : '[';
  for (bool first = true; !in.Accept(close); first = false) {
    if (!first && !in.Accept(",")) return false;
    if (!first) json += ", ";
    if (is_object) {
      const auto key = in.Accept(kGemmaQuote) ? in.ReadThrough(kGemmaQuote) : in.ReadUntilAny(":");
      if (!key || !in.Accept(":")) return false;
      absl::StrAppend(&json, QuoteJson(*key), ": ");
    }
    if (!ReadGemmaValue(in, depth + 1, json)) return false;
  }
  json += close;
  return true;
}

// Reads any value and appends it to `json`. An unquoted word that is not JSON becomes a string.
bool ReadGemmaValue(Cursor& in, int depth, std::string& json) {
  if (depth >= kMaxJsonDepth) return false;
  if (in.Accept("{")) return ReadGemmaContainer(in, /*is_object=*/true, depth, json);
  if (in.Accept("[")) return ReadGemmaContainer(in, /*is_object=*/false, depth, json);
  if (in.Accept(kGemmaQuote)) {
    const auto text = in.ReadThrough(kGemmaQuote);
    json += QuoteJson(text.value_or(""));
    return text.has_value();
  }
  const std::string_view word = in.ReadUntilAny(",}]");
  const bool is_json =
      std::ranges::all_of(word, absl::ascii_isprint) && ParseJson(word, {.strict = true}).ok();
  json += is_json ? std::string(word) : QuoteJson(word);
  return !word.empty();
}

// Parses call:f{x:1}, in which strings stand between two kGemmaQuote.
std::optional<WholeCall> ParseGemma(Cursor in) {
  if (!in.Accept("call:")) return std::nullopt;
  WholeCall call{std::string(in.ReadUntilAny("{"))};
  if (!in.Accept("{") || !ReadGemmaContainer(in, /*is_object=*/true, /*depth=*/0, call.arguments) ||
      !in.AtEnd())
    return std::nullopt;
  return call;
}

}  // namespace

std::optional<WholeCall> ParseTaggedCall(ToolFormat::Syntax syntax, std::string_view text,
                                         std::span<const Tool> tools) {
  const Cursor in(text);
  std::optional<WholeCall> call = syntax == ToolFormat::Syntax::kGlm       ? ParseGlm(in, tools)
                                  : syntax == ToolFormat::Syntax::kQwenXml ? ParseQwenXml(in, tools)
                                                                           : ParseGemma(in);
  return call && IsToolName(call->name) ? call : std::nullopt;
}

bool IsToolName(std::string_view name) {
  constexpr size_t kMaxBytes = 256;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || !absl::ascii_isascii(c) ||
           std::string_view("_-.:/").find(c) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= kMaxBytes && std::ranges::all_of(name, is_allowed);
}

}  // namespace shardwell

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

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  // Each of these two first skips white space.
  bool done() { return (rest_ = absl::StripLeadingAsciiWhitespace(rest_)).empty(); }
  bool Accept(std::string_view word) { return !done() && absl::ConsumePrefix(&rest_, word); }

  // What comes before `word`, which is passed too.
  std::optional<std::string_view> Through(std::string_view word) {
    const size_t at = rest_.find(word);
    if (at == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(at + word.size())).substr(0, at);
  }

  // Up to any of `stops`, without white space around it.
  std::string_view Word(std::string_view stops) {
    const size_t at = std::min(rest_.find_first_of(stops), rest_.size());
    return absl::StripAsciiWhitespace(std::exchange(rest_, rest_.substr(at)).substr(0, at));
  }

 private:
  std::string_view rest_;
};

// What a parameter's schema says that bears on how its text is read.
struct Expected {
  // `reads` bounds the work, since references may loop.
  void Collect(const Json& root, const Json& schema) {
    if (!schema.is_object() || --reads < 0) return;
    if (const Json& reference = MemberOrNull(schema, "$ref"); reference.is_string())
      Follow(root, reference.get_string());
    for (const Json& part : AsList(MemberOrNull(schema, "allOf"))) Collect(root, part);
    for (const Json& part : AsList(MemberOrNull(schema, "anyOf"))) Collect(root, part);
    const Json& length = MemberOrNull(schema, "maxLength");
    if (length.is_uint64() || (length.is_int64() && length.get_int64() >= 0))
      max_length = length.to_number<size_t>();
    for (const Json& part : AsList(MemberOrNull(schema, "oneOf"))) Collect(root, part);

    for (const char* keyword : {"const", "enum", "pattern", "format"})
      exact |= HasMember(schema, keyword);
    if (HasMember(schema, "const")) types.emplace(JsonTypeName(schema.at("const")));
    for (const Json& value : AsList(MemberOrNull(schema, "enum")))
      types.emplace(JsonTypeName(value));
    for (const Json& type : AsList(MemberOrNull(schema, "type"))) {
      if (type.is_string())
        types.emplace(type == "integer" ? "number" : type.get_string().subview());
    }
  }

  void Follow(const Json& root, std::string_view reference) {
    for (const char* shelf : {"$defs", "definitions"}) {
      const Json* shelved = Find(root, shelf);
      const Json* target =
          shelved != nullptr ? Find(*shelved, reference.substr(reference.rfind('/') + 1)) : nullptr;
      if (target != nullptr) Collect(root, *target);
    }
  }

  std::set<std::string> types;  // Of JSON.
  // White space around a string is its own, unless these rule that out.
  bool exact = false;
  size_t max_length = SIZE_MAX;
  int reads = 256;
};

// Builds the arguments from pairs of plain text.
class TypedArguments {
 public:
  TypedArguments(std::string_view name, std::span<const Tool> tools) {
    const auto tool = std::ranges::find(tools, name, &Tool::name);
    if (tool != tools.end()) schema_ = ParseJson(tool->parameters).value_or(Json());
  }

  void Add(std::string_view key, std::string_view text) {
    key = absl::StripAsciiWhitespace(key);
    Expected expected;
    const Json* properties = Find(schema_, "properties");
    if (const Json* own = properties != nullptr ? Find(*properties, key) : nullptr)
      expected.Collect(schema_, *own);
    const std::set<std::string>& types = expected.types;
    std::string_view bare = absl::StripAsciiWhitespace(text);
    if (expected.exact || CountCharacters(text) > expected.max_length) text = bare;
    if (bare == "True" || bare == "False") bare = bare == "True" ? "true" : "false";
    // The parser would pass over a byte order mark.
    const bool is_json = !bare.starts_with("\xEF");
    const Json value = is_json ? ParseJson(bare, {.strict = true}).value_or(Json("")) : Json("");
    const bool typed = !value.is_string() && (!types.contains("string") ||
                                              types.contains(std::string(JsonTypeName(value))));
    absl::StrAppend(&members_, members_.empty() ? "" : ", ", QuoteJson(key), ": ",
                    typed ? bare : QuoteJson(text));
  }

  std::string json() const { return absl::StrCat("{", members_, "}"); }

 private:
  Json schema_;
  std::string members_;
};

std::optional<WholeCall> ParseGlm(Cursor in, std::span<const Tool> tools) {
  const std::string name(in.Word("<"));
  TypedArguments arguments(name, tools);
  while (in.Accept("<arg_key>")) {
    const auto key = in.Through("</arg_key>");
    const auto value = key && in.Accept("<arg_value>") ? in.Through("</arg_value>") : std::nullopt;
    if (!value) return std::nullopt;
    arguments.Add(*key, *value);
  }
  if (!in.done()) return std::nullopt;
  return WholeCall{name, arguments.json()};
}

std::optional<WholeCall> ParseQwenXml(Cursor in, std::span<const Tool> tools) {
  const auto name = in.Accept("<function=") ? in.Through(">") : std::nullopt;
  if (!name) return std::nullopt;
  TypedArguments arguments(*name, tools);
  while (in.Accept("<parameter=")) {
    const auto key = in.Through(">");
    const auto value = key ? in.Through("</parameter>") : std::nullopt;
    if (!value) return std::nullopt;
    arguments.Add(*key, absl::StripSuffix(absl::StripPrefix(*value, "\n"), "\n"));
  }
  if (!in.Accept("</function>") || !in.done()) return std::nullopt;
  return WholeCall{std::string(*name), arguments.json()};
}

bool ReadGemmaValue(Cursor& in, int depth, std::string& json);

// The rest of an object or a list, after its opening bracket.
bool ReadGemmaParts(Cursor& in, bool is_object, int depth, std::string& json) {
  const std::string_view close = is_object ? "}" : "]";
  json += is_object ? '{' : '[';
  for (bool first = true; !in.Accept(close); first = false) {
    if (!first && !in.Accept(",")) return false;
    if (!first) json += ", ";
    if (is_object) {
      const auto key = in.Accept(kGemmaQuote) ? in.Through(kGemmaQuote) : in.Word(":");
      if (!key || !in.Accept(":")) return false;
      absl::StrAppend(&json, QuoteJson(*key), ": ");
    }
    if (!ReadGemmaValue(in, depth + 1, json)) return false;
  }
  json += close;
  return true;
}

bool ReadGemmaValue(Cursor& in, int depth, std::string& json) {
  if (depth >= kMaxJsonDepth) return false;
  if (in.Accept("{")) return ReadGemmaParts(in, /*is_object=*/true, depth, json);
  if (in.Accept("[")) return ReadGemmaParts(in, /*is_object=*/false, depth, json);
  if (in.Accept(kGemmaQuote)) {
    const auto text = in.Through(kGemmaQuote);
    json += QuoteJson(text.value_or(""));
    return text.has_value();
  }
  const std::string_view word = in.Word(",}]");
  const bool is_json =
      std::ranges::all_of(word, absl::ascii_isprint) && ParseJson(word, {.strict = true}).ok();
  json += is_json ? std::string(word) : QuoteJson(word);
  return !word.empty();
}

std::optional<WholeCall> ParseGemma(Cursor in) {
  if (!in.Accept("call:")) return std::nullopt;
  WholeCall call{std::string(in.Word("{"))};
  if (!in.Accept("{") || !ReadGemmaParts(in, /*is_object=*/true, 0, call.arguments) || !in.done())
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

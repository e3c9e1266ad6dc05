#include "text/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/strings/match.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/pattern_size.h"

namespace shardwell {
namespace {

using Words = std::span<const char* const>;

constexpr const char* kUnenforced[] = {"not",
                                       "if",
                                       "contains",
                                       "dependencies",
                                       "dependentRequired",
                                       "dependentSchemas",
                                       "$dynamicRef",
                                       "$recursiveRef"};
// xgrammar heeds the first of these, and nothing beside it.
constexpr const char* kAlone[] = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};

constexpr const char* kOfObjects[] = {
    "properties",    "required",      "additionalProperties", "patternProperties",
    "propertyNames", "minProperties", "maxProperties",        "unevaluatedProperties"};
constexpr const char* kOfArrays[] = {"items", "prefixItems", "minItems", "maxItems",
                                     "unevaluatedItems"};
constexpr const char* kOfStrings[] = {"pattern", "minLength", "maxLength"};
constexpr const char* kOfNumbers[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
                                      "multipleOf"};
constexpr std::pair<const char*, Words> kTypes[] = {
    {"object", kOfObjects}, {"array", kOfArrays}, {"string", kOfStrings}, {"number", kOfNumbers}};

constexpr const char* kOneBelow[] = {"items", "additionalProperties", "propertyNames",
                                     "unevaluatedItems", "unevaluatedProperties"};
constexpr const char* kSeveralBelow[] = {
    "properties", "patternProperties", "prefixItems", "anyOf", "oneOf", "allOf"};

// Of a string. A negated class would let in surrogates, each of which decodes as three characters.
constexpr char kCharacter[] = "[ !#-\\[\\]-\ud7ff\ue000-\U0010ffff]";

const char* AnyOf(const JsonObject& schema, Words words) {
  const auto it =
      std::ranges::find_if(words, [&](const char* word) { return schema.contains(word); });
  return it == words.end() ? nullptr : *it;
}

// Returns the value of `keyword` as a list, which is empty if the schema lacks the keyword.
std::span<const Json> ListAt(const JsonObject& schema, std::string_view keyword) {
  const Json* value = schema.if_contains(keyword);
  return value != nullptr ? AsList(*value) : std::span<const Json>();
}

bool HasType(const JsonObject& schema, std::string_view type) {
  return std::ranges::count(ListAt(schema, "type"), Json(type)) > 0;
}

// Each is empty if the schema does not say.
JsonArray ValuesOf(const JsonObject& schema) {
  const Json* only = schema.if_contains("const");
  const std::span<const Json> values =
      only != nullptr ? std::span(only, 1) : ListAt(schema, "enum");
  return JsonArray(values.begin(), values.end());  // NOLINT(*-braced-init-list)
}

JsonArray TypesOf(const JsonObject& schema) {
  JsonArray types;
  for (const Json& type : ListAt(schema, "type"))
    types.push_back(type == "integer" ? "number" : type);
  return types;
}

// Returns the innermost key under which `value` has a number that is not finite, if it has one.
// `key` is the key of `value` itself.
std::optional<std::string_view> FindNonFinite(std::string_view key, const Json& value) {
  if (value.is_double() && !std::isfinite(value.get_double())) return key;
  if (value.is_array()) {
    for (const Json& element : value.get_array()) {
      if (const auto found = FindNonFinite(key, element)) return found;
    }
  } else if (value.is_object()) {
    for (const auto& [name, member] : value.get_object()) {
      if (const auto found = FindNonFinite(name, member)) return found;
    }
  }
  return std::nullopt;
}

// Returns `minLength` or `maxLength` without any fraction, or -1 if it does not fit 64 bits.
int64_t LengthAt(const JsonObject& schema, std::string_view keyword, int64_t fallback) {
  const Json* value = schema.if_contains(keyword);
  if (value == nullptr) return fallback;
  if (value->is_int64()) return value->get_int64();
  const auto length = value->to_number<double>();
  return std::abs(length) < 0x1p63 ? static_cast<int64_t>(length) : -1;
}

absl::Status CheckEnforceable(const JsonObject& schema) {
  const Json* unique = schema.if_contains("uniqueItems");
  const char* word =
      unique != nullptr && *unique == true ? "uniqueItems" : AnyOf(schema, kUnenforced);
  if (word != nullptr) return Invalid("`", word, "` cannot be enforced; leave it out");
  const char* alone = AnyOf(schema, kAlone);
  if (alone == nullptr) return absl::OkStatus();
  for (const char* other : kAlone) {
    if (other != alone && schema.contains(other) && std::string_view(alone) != "const")
      word = other;
  }
  for (const auto& [type, words] : kTypes) word = word != nullptr ? word : AnyOf(schema, words);
  if (word == nullptr) return absl::OkStatus();
  return Invalid("`", word, "` cannot be enforced beside `", alone, "`; move it inside");
}

absl::Status RewriteString(JsonObject& schema, bool as_pattern) {
  if (AnyOf(schema, kOfStrings) == nullptr) return absl::OkStatus();
  schema.stable_erase("format");
  if (schema.contains("pattern")) {
    boost::json::string& pattern = schema["pattern"].as_string();
    // xgrammar matches the whole string, and such a pattern is meant for its start.
    if (pattern.starts_with('^') && !absl::StrContains(pattern, '$'))
      pattern.append(kCharacter).append("*$");
    return CheckPattern(pattern);
  }
  const int64_t least = LengthAt(schema, "minLength", 0);
  if (least < 0 || least > kMaxPatternSize || LengthAt(schema, "maxLength", least) < least)
    return Invalid("`minLength` must be 0 to ", kMaxPatternSize, ", and at most `maxLength`");
  if (LengthAt(schema, "maxLength", least) > std::numeric_limits<int32_t>::max())
    schema.stable_erase("maxLength");
  if (!as_pattern) return absl::OkStatus();
  const auto most = std::min<int64_t>(LengthAt(schema, "maxLength", -1), kMaxPatternSize);
  const std::string limit = most < 0 ? "" : absl::StrCat(most);
  schema["pattern"] = absl::StrCat("^", kCharacter, "{", least, ",", limit, "}$");
  schema.stable_erase("minLength");
  schema.stable_erase("maxLength");
  return absl::OkStatus();
}

absl::Status CheckType(const JsonObject& schema) {
  constexpr const char* kNames[] = {"object",  "array",   "string", "number",
                                    "integer", "boolean", "null"};
  const std::span<const Json> types = ListAt(schema, "type");
  const auto is_name = [&](const Json& type) {
    return std::ranges::any_of(kNames, [&](const char* name) { return type == name; });
  };
  if (types.size() <= std::size(kNames) && std::ranges::all_of(types, is_name))
    return absl::OkStatus();
  return Invalid("`type` must name types of JSON, and ",
                 ToValidUtf8(DumpJsonAsParsed(schema.at("type")).substr(0, 64)), " does not");
}

// xgrammar heeds `enum` alone.
void KeepValuesOfType(JsonObject& schema) {
  if (!schema.contains("enum") || !schema["enum"].is_array() || !schema.contains("type")) return;
  JsonArray kept;
  for (const Json& value : ListAt(schema, "enum")) {
    const bool whole =
        value.is_number() && std::trunc(value.to_number<double>()) == value.to_number<double>();
    if (HasType(schema, JsonTypeName(value)) || (whole && HasType(schema, "integer")))
      kept.push_back(value);
  }
  schema["enum"] = std::move(kept);
}

// Returns the elements of an array, or the values of an object.
std::vector<Json*> ChildrenOf(Json& parent) {
  std::vector<Json*> children;
  if (parent.is_array()) {
    for (Json& element : parent.get_array()) children.push_back(&element);
  } else if (parent.is_object()) {
    for (auto& member : parent.get_object()) children.push_back(&member.value());
  }
  return children;
}

absl::Status WrongValue(const boost::system::error_code& error) {
  return Invalid("a keyword has a wrong value: ", error.message());
}

// Rewrites a schema and all that it refers to. A keyword whose value is of the wrong kind makes one
// of Boost's accessors throw, which PrepareSchema turns into an error.
class Rewriter {
 public:
  Rewriter(Json schema, SchemaUse use) : root_(std::move(schema)), use_(use) {}

  absl::StatusOr<Json> Run() {
    while (!pending_.empty()) {
      const std::string reference = std::move(pending_.back());
      pending_.pop_back();
      boost::system::error_code error;
      Json* target = root_.find_pointer(reference.substr(1), error);
      if (error == boost::json::condition::pointer_parse_error) return WrongValue(error);
      if (target == nullptr) return Invalid("`$ref` names ", reference, ", which the schema lacks");
      RETURN_IF_ERROR(Visit(*target));
    }
    return std::move(root_);
  }

 private:
  absl::Status Visit(Json& value) {
    if (++visited_ > kMaxSubschemas)
      return Invalid("it has more than ", kMaxSubschemas, " subschemas");
    if (!value.is_object()) return absl::OkStatus();
    JsonObject& schema = value.get_object();
    RETURN_IF_ERROR(CheckType(schema));
    if (use_.strict) RETURN_IF_ERROR(CheckEnforceable(schema));
    RETURN_IF_ERROR(Rewrite(schema));
    for (const char* word : kOneBelow) {
      if (schema.contains(word)) RETURN_IF_ERROR(Visit(schema[word]));
    }
    for (const char* word : kSeveralBelow) {
      if (!schema.contains(word)) continue;
      for (Json* below : ChildrenOf(schema[word])) {
        const bool inherits =
            std::string_view(word).ends_with("Of") && schema.contains("type") && below->is_object();
        if (inherits) below->get_object().emplace("type", schema.at("type"));
        RETURN_IF_ERROR(Visit(*below));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Rewrite(JsonObject& schema) {
    if (schema.contains("$ref")) {
      const std::string reference(schema["$ref"].as_string());
      if (!reference.starts_with('#'))
        return Invalid("`$ref` must point into the schema, and ", reference, " does not");
      if (references_.insert(reference).second) pending_.push_back(reference);
    }
    if (schema.contains("oneOf") &&
        (schema.contains("discriminator") || AreDisjoint(ListAt(schema, "oneOf")))) {
      Json branches = std::move(schema["oneOf"]);
      schema.stable_erase("oneOf");
      schema["anyOf"] = std::move(branches);
    }
    KeepValuesOfType(schema);
    if (AnyOf(schema, kAlone) != nullptr) return absl::OkStatus();
    for (const auto& [type, words] : kTypes) {
      if (AnyOf(schema, words) != nullptr) schema.emplace("type", type);
    }
    if (const Json* patterned = schema.if_contains("patternProperties");
        patterned != nullptr && patterned->is_object()) {
      for (const auto& member : patterned->get_object())
        RETURN_IF_ERROR(CheckPattern(member.key()));
    }
    RETURN_IF_ERROR(OpenUp(schema));
    return RewriteString(schema, use_.lengths_as_patterns);
  }

  // xgrammar writes only what a schema lists, so one that lists nothing would always be empty.
  absl::Status OpenUp(JsonObject& schema) {
    if (HasType(schema, "array") && !schema.contains("items") && !schema.contains("prefixItems"))
      schema["items"] = JsonObject();
    if (!HasType(schema, "object")) return absl::OkStatus();
    if (!schema.contains("properties") && !schema.contains("patternProperties"))
      schema.emplace("additionalProperties", true);
    Json other =
        schema.contains("additionalProperties") ? schema["additionalProperties"] : Json(true);
    if (other == true) other = JsonObject();
    const size_t bytes = DumpJsonAsParsed(other).size();
    // The names are copied, because adding `properties` moves the schema's other members.
    const std::span<const Json> names = ListAt(schema, "required");
    const std::vector<Json> required(names.begin(), names.end());
    if (required.size() > kMaxSubschemas)
      return Invalid("`required` has more than ", kMaxSubschemas, " names");
    for (const Json& name : required) {
      if (schema["properties"].is_null()) schema["properties"] = JsonObject();
      JsonObject& properties = schema["properties"].as_object();
      if (properties.contains(name.as_string())) continue;
      copied_ += bytes;
      if (copied_ > kMaxSchemaBytes)
        return Invalid("`required` names too much that `properties` lacks");
      properties[name.as_string()] = other;
    }
    return absl::OkStatus();
  }

  // xgrammar knows fewer cases in which `oneOf` is just `anyOf`.
  bool AreDisjoint(std::span<const Json> branches) {
    for (size_t i = 0; i < branches.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (!AreDisjoint(branches[i], branches[j], /*depth=*/0)) return false;
      }
    }
    return true;
  }

  // By their values, their types, or a property that both require.
  bool AreDisjoint(const Json& a, const Json& b, int depth) {
    if (depth > 8 || --comparisons_ < 0 || !a.is_object() || !b.is_object()) return false;
    if (HasMember(a, "$ref") || HasMember(b, "$ref"))
      return AreDisjoint(*Resolved(&a), *Resolved(&b), depth + 1);
    for (const auto part : {ValuesOf, TypesOf}) {
      const JsonArray own = part(a.get_object());
      const JsonArray other = part(b.get_object());
      comparisons_ -= static_cast<int64_t>(own.size() * other.size());
      if (!own.empty() && !other.empty() &&
          std::ranges::find_first_of(own, other, JsonEquals) == own.end())
        return true;
    }
    if (MemberOrNull(a, "type") != "object" || !HasMember(a, "properties") ||
        !HasMember(b, "properties"))
      return false;
    const std::span<const Json> also = ListAt(b.get_object(), "required");
    return std::ranges::any_of(ListAt(a.get_object(), "required"), [&](const Json& name) {
      const std::string_view key = name.as_string();
      return --comparisons_ > 0 && std::ranges::find(also, name) != also.end() &&
             HasMember(a.at("properties"), key) && HasMember(b.at("properties"), key) &&
             AreDisjoint(a.at("properties").at(key), b.at("properties").at(key), depth + 1);
    });
  }

  const Json* Resolved(const Json* schema) const {
    if (!HasMember(*schema, "$ref")) return schema;
    const std::string_view reference = schema->at("$ref").as_string();
    return reference.starts_with('#') ? &root_.at_pointer(reference.substr(1)) : schema;
  }

  Json root_;
  const SchemaUse use_;
  std::set<std::string> references_ = {"#"};
  std::vector<std::string> pending_ = {"#"};
  int visited_ = 0;
  size_t copied_ = 0;
  int64_t comparisons_ = 1'000'000;  // What is left.
};

}  // namespace

absl::StatusOr<Json> PrepareSchema(std::string_view schema, SchemaUse use) {
  if (schema.size() > kMaxSchemaBytes)
    return Invalid("it is larger than ", kMaxSchemaBytes, " bytes");
  ASSIGN_OR_RETURN(Json parsed, ParseJson(schema));
  if (!parsed.is_object()) return Invalid("a schema must be a JSON object");
  if (const auto key = FindNonFinite("", parsed))
    return Invalid("`", *key, "` must be a finite number");
  try {
    return Rewriter(std::move(parsed), use).Run();
  } catch (const boost::system::system_error& error) {
    return WrongValue(error.code());
  }
}

}  // namespace shardwell

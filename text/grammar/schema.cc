// Walks a JSON schema and the subschemas that it refers to, and adapts each to xgrammar.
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

using Keywords = std::span<const char* const>;

// Token masks cannot enforce these keywords.
constexpr const char* kUnenforceableKeywords[] = {"not",
                                                  "if",
                                                  "contains",
                                                  "dependencies",
                                                  "dependentRequired",
                                                  "dependentSchemas",
                                                  "$dynamicRef",
                                                  "$recursiveRef"};
// xgrammar enforces the first of these keywords that a schema has, and ignores all the schema's
// other keywords.
constexpr const char* kExclusiveKeywords[] = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};

// These keywords each apply to values of one type, and so imply it in a schema without `type`.
constexpr const char* kObjectKeywords[] = {
    "properties",    "required",      "additionalProperties", "patternProperties",
    "propertyNames", "minProperties", "maxProperties",        "unevaluatedProperties"};
constexpr const char* kArrayKeywords[] = {"items", "prefixItems", "minItems", "maxItems",
                                          "unevaluatedItems"};
constexpr const char* kStringKeywords[] = {"pattern", "minLength", "maxLength"};
constexpr const char* kNumberKeywords[] = {"minimum", "maximum", "exclusiveMinimum",
                                           "exclusiveMaximum", "multipleOf"};
constexpr std::pair<const char*, Keywords> kKeywordsByType[] = {{"object", kObjectKeywords},
                                                                {"array", kArrayKeywords},
                                                                {"string", kStringKeywords},
                                                                {"number", kNumberKeywords}};

// The value of each of these keywords is one subschema.
constexpr const char* kSubschemaKeywords[] = {"items", "additionalProperties", "propertyNames",
                                              "unevaluatedItems", "unevaluatedProperties"};
// The value of each of these keywords is an array or an object of subschemas.
constexpr const char* kSubschemaListKeywords[] = {
    "properties", "patternProperties", "prefixItems", "anyOf", "oneOf", "allOf"};

// A pattern for one character that needs no escape in a JSON string. A negated class would let in
// surrogates, each of which decodes as three characters.
constexpr char kStringCharacter[] = "[ !#-\\[\\]-\ud7ff\ue000-\U0010ffff]";

// Returns the first of `keywords` that `schema` has, or null.
const char* FirstKeywordIn(const JsonObject& schema, Keywords keywords) {
  const auto it =
      std::ranges::find_if(keywords, [&](const char* keyword) { return schema.contains(keyword); });
  return it == keywords.end() ? nullptr : *it;
}

// Returns the value of `keyword` as a list, which is empty if the schema lacks the keyword.
std::span<const Json> ListAt(const JsonObject& schema, std::string_view keyword) {
  const Json* value = schema.if_contains(keyword);
  return value != nullptr ? AsList(*value) : std::span<const Json>();
}

bool HasType(const JsonObject& schema, std::string_view type) {
  return std::ranges::count(ListAt(schema, "type"), Json(type)) > 0;
}

// Returns the values that `const` or `enum` allows. It is empty if the schema has neither.
JsonArray AllowedValues(const JsonObject& schema) {
  const Json* only = schema.if_contains("const");
  const std::span<const Json> values =
      only != nullptr ? std::span(only, 1) : ListAt(schema, "enum");
  return JsonArray(values.begin(), values.end());  // NOLINT(*-braced-init-list)
}

// Returns the names in `type`, with "integer" as "number" because the two overlap.
JsonArray AllowedTypes(const JsonObject& schema) {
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

// Returns `minLength` or `maxLength` without any fraction, `fallback` if it is absent, or -1 if it
// does not fit 64 bits. Throws if it is not a number.
int64_t LengthAt(const JsonObject& schema, std::string_view keyword, int64_t fallback) {
  const Json* value = schema.if_contains(keyword);
  if (value == nullptr) return fallback;
  if (value->is_int64()) return value->get_int64();
  const auto length = value->to_number<double>();
  return std::abs(length) < 0x1p63 ? static_cast<int64_t>(length) : -1;
}

// Returns an error if xgrammar would ignore one of the keywords of `schema` itself.
absl::Status CheckEnforceable(const JsonObject& schema) {
  const Json* unique = schema.if_contains("uniqueItems");
  const char* keyword = unique != nullptr && *unique == true
                            ? "uniqueItems"
                            : FirstKeywordIn(schema, kUnenforceableKeywords);
  if (keyword != nullptr) return Invalid("`", keyword, "` cannot be enforced; leave it out");
  const char* exclusive = FirstKeywordIn(schema, kExclusiveKeywords);
  if (exclusive == nullptr) return absl::OkStatus();
  for (const char* other : kExclusiveKeywords) {
    if (other != exclusive && schema.contains(other) && std::string_view(exclusive) != "const")
      keyword = other;
  }
  for (const auto& [type, keywords] : kKeywordsByType)
    keyword = keyword != nullptr ? keyword : FirstKeywordIn(schema, keywords);
  if (keyword == nullptr) return absl::OkStatus();
  return Invalid("`", keyword, "` cannot be enforced beside `", exclusive, "`; move it inside");
}

// Checks and adapts a string's `pattern` or lengths, and drops any `format` beside them. If
// `as_pattern` is set, the lengths are replaced by a pattern.
absl::Status RewriteString(JsonObject& schema, bool as_pattern) {
  if (FirstKeywordIn(schema, kStringKeywords) == nullptr) return absl::OkStatus();
  schema.stable_erase("format");
  if (schema.contains("pattern")) {
    boost::json::string& pattern = schema["pattern"].as_string();
    // xgrammar matches the whole string, but a pattern with ^ and no $ constrains only its start.
    if (pattern.starts_with('^') && !absl::StrContains(pattern, '$'))
      pattern.append(kStringCharacter).append("*$");
    return CheckPattern(pattern);
  }
  const int64_t min_length = LengthAt(schema, "minLength", 0);
  if (min_length < 0 || min_length > kMaxPatternSize ||
      LengthAt(schema, "maxLength", min_length) < min_length)
    return Invalid("`minLength` must be 0 to ", kMaxPatternSize, ", and at most `maxLength`");
  if (LengthAt(schema, "maxLength", min_length) > std::numeric_limits<int32_t>::max())
    schema.stable_erase("maxLength");
  if (!as_pattern) return absl::OkStatus();
  const auto max_length = std::min<int64_t>(LengthAt(schema, "maxLength", -1), kMaxPatternSize);
  const std::string limit = max_length < 0 ? "" : absl::StrCat(max_length);
  schema["pattern"] = absl::StrCat("^", kStringCharacter, "{", min_length, ",", limit, "}$");
  schema.stable_erase("minLength");
  schema.stable_erase("maxLength");
  return absl::OkStatus();
}

// Returns an error unless `type` is absent or names only JSON Schema's types.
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

// Removes the values of `enum` that `type` forbids, since xgrammar ignores `type` beside `enum`.
void FilterEnumByType(JsonObject& schema) {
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

  // Visits the root and then the target of each reference, and returns the rewritten schema.
  absl::StatusOr<Json> Run() {
    while (!pending_references_.empty()) {
      const std::string reference = std::move(pending_references_.back());
      pending_references_.pop_back();
      boost::system::error_code error;
      Json* target = root_.find_pointer(reference.substr(1), error);
      if (error == boost::json::condition::pointer_parse_error) return WrongValue(error);
      if (target == nullptr) return Invalid("`$ref` names ", reference, ", which the schema lacks");
      RETURN_IF_ERROR(Visit(*target));
    }
    return std::move(root_);
  }

 private:
  // Checks and rewrites `value` and the subschemas nested in it.
  absl::Status Visit(Json& value) {
    if (++visited_ > kMaxSubschemas)
      return Invalid("it has more than ", kMaxSubschemas, " subschemas");
    if (!value.is_object()) return absl::OkStatus();
    JsonObject& schema = value.get_object();
    RETURN_IF_ERROR(CheckType(schema));
    if (use_.strict) RETURN_IF_ERROR(CheckEnforceable(schema));
    RETURN_IF_ERROR(Rewrite(schema));
    for (const char* keyword : kSubschemaKeywords) {
      if (schema.contains(keyword)) RETURN_IF_ERROR(Visit(schema[keyword]));
    }
    for (const char* keyword : kSubschemaListKeywords) {
      if (!schema.contains(keyword)) continue;
      for (Json* child : ChildrenOf(schema[keyword])) {
        // xgrammar ignores `type` beside anyOf, oneOf and allOf, so a branch without its own gets a
        // copy.
        const bool inherits = std::string_view(keyword).ends_with("Of") &&
                              schema.contains("type") && child->is_object();
        if (inherits) child->get_object().emplace("type", schema.at("type"));
        RETURN_IF_ERROR(Visit(*child));
      }
    }
    return absl::OkStatus();
  }

  // Rewrites the keywords of `schema` itself, and queues the target of its `$ref`.
  absl::Status Rewrite(JsonObject& schema) {
    if (schema.contains("$ref")) {
      const std::string reference(schema["$ref"].as_string());
      if (!reference.starts_with('#'))
        return Invalid("`$ref` must point into the schema, and ", reference, " does not");
      if (seen_references_.insert(reference).second) pending_references_.push_back(reference);
    }
    if (schema.contains("oneOf") &&
        (schema.contains("discriminator") || AreDisjoint(ListAt(schema, "oneOf")))) {
      Json branches = std::move(schema["oneOf"]);
      schema.stable_erase("oneOf");
      schema["anyOf"] = std::move(branches);
    }
    FilterEnumByType(schema);
    if (FirstKeywordIn(schema, kExclusiveKeywords) != nullptr) return absl::OkStatus();
    for (const auto& [type, keywords] : kKeywordsByType) {
      if (FirstKeywordIn(schema, keywords) != nullptr) schema.emplace("type", type);
    }
    if (const Json* patterned = schema.if_contains("patternProperties");
        patterned != nullptr && patterned->is_object()) {
      for (const auto& member : patterned->get_object())
        RETURN_IF_ERROR(CheckPattern(member.key()));
    }
    RETURN_IF_ERROR(AllowUnlistedContent(schema));
    return RewriteString(schema, use_.lengths_as_patterns);
  }

  // Spells out what JSON Schema allows by default: any items in an array, any members in an object
  // without properties, and required names that `properties` lacks. xgrammar generates only what a
  // schema lists, so such a value would otherwise always be empty.
  absl::Status AllowUnlistedContent(JsonObject& schema) {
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
      copied_bytes_ += bytes;
      if (copied_bytes_ > kMaxSchemaBytes)
        return Invalid("`required` names too much that `properties` lacks");
      properties[name.as_string()] = other;
    }
    return absl::OkStatus();
  }

  // Returns whether no value can fit two of `branches`, in which case `oneOf` means `anyOf`.
  // xgrammar recognises fewer such cases.
  bool AreDisjoint(std::span<const Json> branches) {
    for (size_t i = 0; i < branches.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (!AreDisjoint(branches[i], branches[j], /*depth=*/0)) return false;
      }
    }
    return true;
  }

  // Returns true if no value can fit both schemas, as shown by their allowed values, their types,
  // or a property that both require. Returns false when in doubt.
  bool AreDisjoint(const Json& a, const Json& b, int depth) {
    constexpr int kMaxDepth = 8;
    if (depth > kMaxDepth || --comparisons_left_ < 0 || !a.is_object() || !b.is_object())
      return false;
    if (HasMember(a, "$ref") || HasMember(b, "$ref"))
      return AreDisjoint(*ResolveReference(&a), *ResolveReference(&b), depth + 1);
    for (const auto allowed_by : {AllowedValues, AllowedTypes}) {
      const JsonArray own = allowed_by(a.get_object());
      const JsonArray other = allowed_by(b.get_object());
      comparisons_left_ -= static_cast<int64_t>(own.size() * other.size());
      if (!own.empty() && !other.empty() &&
          std::ranges::find_first_of(own, other, JsonEquals) == own.end())
        return true;
    }
    if (MemberOrNull(a, "type") != "object" || !HasMember(a, "properties") ||
        !HasMember(b, "properties"))
      return false;
    const std::span<const Json> required_by_b = ListAt(b.get_object(), "required");
    return std::ranges::any_of(ListAt(a.get_object(), "required"), [&](const Json& name) {
      const std::string_view key = name.as_string();
      return --comparisons_left_ > 0 &&
             std::ranges::find(required_by_b, name) != required_by_b.end() &&
             HasMember(a.at("properties"), key) && HasMember(b.at("properties"), key) &&
             AreDisjoint(a.at("properties").at(key), b.at("properties").at(key), depth + 1);
    });
  }

  // Returns the target of the schema's local `$ref`, or `schema` itself if it has none. Throws if
  // the target is missing.
  const Json* ResolveReference(const Json* schema) const {
    if (!HasMember(*schema, "$ref")) return schema;
    const std::string_view reference = schema->at("$ref").as_string();
    return reference.starts_with('#') ? &root_.at_pointer(reference.substr(1)) : schema;
  }

  Json root_;
  const SchemaUse use_;
  std::set<std::string> seen_references_ = {"#"};
  std::vector<std::string> pending_references_ = {"#"};
  int visited_ = 0;
  // The total size of the subschemas that AllowUnlistedContent has copied.
  size_t copied_bytes_ = 0;
  // This bounds the work of AreDisjoint, which is quadratic.
  int64_t comparisons_left_ = 1'000'000;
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

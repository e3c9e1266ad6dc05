#include "text/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>
#include <vector>

#include "absl/strings/match.h"
#include "base/json.h"
#include "base/status.h"
#include "text/grammar/pattern_size.h"

namespace shardwell {
namespace {

// Properties are generated in the order in which they are written.
using Schema = nlohmann::ordered_json;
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

const char* AnyOf(const Schema& schema, Words words) {
  const auto it =
      std::ranges::find_if(words, [&](const char* word) { return schema.contains(word); });
  return it == words.end() ? nullptr : *it;
}

bool HasType(const Schema& schema, const char* type) {
  const Schema types = schema.value("type", Schema());
  return std::find(types.begin(), types.end(), type) != types.end();
}

// Each is empty if the schema does not say.
Schema ValuesOf(const Schema& schema) {
  return schema.contains("const") ? Schema::array({schema["const"]})
                                  : schema.value("enum", Schema());
}

Schema TypesOf(const Schema& schema) {
  Schema types = Schema::array();
  for (const Schema& type : schema.value("type", Schema()))
    types.push_back(type == "integer" ? "number" : type);
  return types;
}

absl::Status CheckEnforceable(const Schema& schema) {
  const char* word =
      schema.value("uniqueItems", Schema()) == true ? "uniqueItems" : AnyOf(schema, kUnenforced);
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

absl::Status RewriteString(Schema& schema, bool as_pattern) {
  if (AnyOf(schema, kOfStrings) == nullptr) return absl::OkStatus();
  schema.erase("format");
  if (schema.contains("pattern")) {
    auto& pattern = schema["pattern"].get_ref<std::string&>();
    // xgrammar matches the whole string, and such a pattern is meant for its start.
    if (pattern.starts_with('^') && !absl::StrContains(pattern, '$'))
      absl::StrAppend(&pattern, kCharacter, "*$");
    return CheckPattern(pattern);
  }
  const int64_t least = schema.value("minLength", int64_t{0});
  if (least < 0 || least > kMaxPatternSize || schema.value("maxLength", least) < least)
    return Invalid("`minLength` must be 0 to ", kMaxPatternSize, ", and at most `maxLength`");
  if (schema.value("maxLength", least) > std::numeric_limits<int32_t>::max())
    schema.erase("maxLength");
  if (!as_pattern) return absl::OkStatus();
  const int most = std::min(schema.value("maxLength", -1), kMaxPatternSize);
  const std::string limit = most < 0 ? "" : absl::StrCat(most);
  schema["pattern"] = absl::StrCat("^", kCharacter, "{", least, ",", limit, "}$");
  schema.erase("minLength");
  schema.erase("maxLength");
  return absl::OkStatus();
}

absl::Status CheckType(const Schema& schema) {
  constexpr const char* kNames[] = {"object",  "array",   "string", "number",
                                    "integer", "boolean", "null"};
  if (!schema.contains("type")) return absl::OkStatus();
  const Schema& types = schema["type"];
  const auto is_name = [&](const Schema& type) {
    return std::find(std::begin(kNames), std::end(kNames), type) != std::end(kNames);
  };
  if (!types.is_object() && types.size() <= std::size(kNames) &&
      std::all_of(types.begin(), types.end(), is_name))
    return absl::OkStatus();
  return Invalid("`type` must name types of JSON, and ", types.dump(-1, ' ', true).substr(0, 64),
                 " does not");
}

// xgrammar heeds `enum` alone.
void KeepValuesOfType(Schema& schema) {
  if (!schema.contains("enum") || !schema["enum"].is_array() || !schema.contains("type")) return;
  Schema kept = Schema::array();
  for (const Schema& value : schema["enum"]) {
    const bool whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
    if (HasType(schema, value.type_name()) || (whole && HasType(schema, "integer")))
      kept.push_back(value);
  }
  schema["enum"] = std::move(kept);
}

class Rewriter {
 public:
  Rewriter(std::string_view text, SchemaUse use) : root_(Schema::parse(text)), use_(use) {}

  absl::StatusOr<std::string> Run() {
    while (!pending_.empty()) {
      const std::string reference = std::move(pending_.back());
      pending_.pop_back();
      const Schema::json_pointer place(reference.substr(1));
      if (!root_.contains(place))
        return Invalid("`$ref` names ", reference, ", which the schema lacks");
      RETURN_IF_ERROR(Visit(root_[place]));
    }
    return root_.dump();
  }

 private:
  absl::Status Visit(Schema& schema) {
    if (++visited_ > kMaxSubschemas)
      return Invalid("it has more than ", kMaxSubschemas, " subschemas");
    if (!schema.is_object()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckType(schema));
    if (use_.strict) RETURN_IF_ERROR(CheckEnforceable(schema));
    RETURN_IF_ERROR(Rewrite(schema));
    for (const char* word : kOneBelow) {
      if (schema.contains(word)) RETURN_IF_ERROR(Visit(schema[word]));
    }
    for (const char* word : kSeveralBelow) {
      if (!schema.contains(word)) continue;
      for (Schema& below : schema[word]) {
        const bool inherits =
            std::string_view(word).ends_with("Of") && schema.contains("type") && below.is_object();
        if (inherits) below.emplace("type", Schema(schema.at("type")));
        RETURN_IF_ERROR(Visit(below));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Rewrite(Schema& schema) {
    if (schema.contains("$ref")) {
      const auto reference = schema["$ref"].get<std::string>();
      if (!reference.starts_with('#'))
        return Invalid("`$ref` must point into the schema, and ", reference, " does not");
      if (references_.insert(reference).second) pending_.push_back(reference);
    }
    if (schema.contains("oneOf") &&
        (schema.contains("discriminator") || AreDisjoint(schema["oneOf"]))) {
      Schema branches = std::move(schema["oneOf"]);
      schema.erase("oneOf");
      schema["anyOf"] = std::move(branches);
    }
    KeepValuesOfType(schema);
    if (AnyOf(schema, kAlone) != nullptr) return absl::OkStatus();
    for (const auto& [type, words] : kTypes) {
      if (AnyOf(schema, words) != nullptr) schema.emplace("type", type);
    }
    const Schema patterned = schema.value("patternProperties", Schema::object());
    for (const auto& [pattern, below] : patterned.items()) RETURN_IF_ERROR(CheckPattern(pattern));
    RETURN_IF_ERROR(OpenUp(schema));
    return RewriteString(schema, use_.lengths_as_patterns);
  }

  // xgrammar writes only what a schema lists, so one that lists nothing would always be empty.
  absl::Status OpenUp(Schema& schema) {
    if (HasType(schema, "array") && !schema.contains("items") && !schema.contains("prefixItems"))
      schema["items"] = Schema::object();
    if (!HasType(schema, "object")) return absl::OkStatus();
    if (!schema.contains("properties") && !schema.contains("patternProperties"))
      schema.emplace("additionalProperties", true);
    Schema other = schema.value("additionalProperties", Schema(true));
    if (other == true) other = Schema::object();
    const size_t bytes = other.dump().size();
    const Schema required = schema.value("required", Schema::array());
    if (required.size() > kMaxSubschemas)
      return Invalid("`required` has more than ", kMaxSubschemas, " names");
    for (const Schema& name : required) {
      Schema& properties = schema["properties"];
      if (properties.contains(name.get<std::string>())) continue;
      copied_ += bytes;
      if (copied_ > kMaxSchemaBytes)
        return Invalid("`required` names too much that `properties` lacks");
      properties[name.get<std::string>()] = other;
    }
    return absl::OkStatus();
  }

  // xgrammar knows fewer cases in which `oneOf` is just `anyOf`.
  bool AreDisjoint(const Schema& branches) {
    for (size_t i = 0; i < branches.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (!AreDisjoint(branches.at(i), branches.at(j), /*depth=*/0)) return false;
      }
    }
    return true;
  }

  // By their values, their types, or a property that both require.
  bool AreDisjoint(const Schema& a, const Schema& b, int depth) {
    if (depth > 8 || --comparisons_ < 0 || !a.is_object() || !b.is_object()) return false;
    if (a.contains("$ref") || b.contains("$ref"))
      return AreDisjoint(*Resolved(&a), *Resolved(&b), depth + 1);
    for (const auto part : {ValuesOf, TypesOf}) {
      const Schema own = part(a);
      const Schema other = part(b);
      comparisons_ -= static_cast<int64_t>(own.size() * other.size());
      if (!own.empty() && !other.empty() &&
          std::find_first_of(own.begin(), own.end(), other.begin(), other.end()) == own.end())
        return true;
    }
    if (a.value("type", Schema()) != "object" || !a.contains("properties") ||
        !b.contains("properties"))
      return false;
    const Schema required = a.value("required", Schema::array());
    const Schema also = b.value("required", Schema::array());
    return std::any_of(required.begin(), required.end(), [&](const Schema& name) {
      const auto& key = name.get_ref<const std::string&>();
      return --comparisons_ > 0 && std::find(also.begin(), also.end(), name) != also.end() &&
             a["properties"].contains(key) && b["properties"].contains(key) &&
             AreDisjoint(a["properties"][key], b["properties"][key], depth + 1);
    });
  }

  const Schema* Resolved(const Schema* schema) const {
    const std::string reference = schema->value("$ref", "");
    return reference.starts_with('#') ? &root_.at(Schema::json_pointer(reference.substr(1)))
                                      : schema;
  }

  Schema root_;
  const SchemaUse use_;
  std::set<std::string> references_ = {"#"};
  std::vector<std::string> pending_ = {"#"};
  int visited_ = 0;
  size_t copied_ = 0;
  int64_t comparisons_ = 1'000'000;  // What is left.
};

}  // namespace

absl::StatusOr<std::string> PrepareSchema(std::string_view schema, SchemaUse use) {
  if (schema.size() > kMaxSchemaBytes)
    return Invalid("it is larger than ", kMaxSchemaBytes, " bytes");
  ASSIGN_OR_RETURN(const Json parsed, ParseJson(schema));
  if (!parsed.is_object()) return Invalid("a schema must be a JSON object");
  try {
    return Rewriter(schema, use).Run();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    return Invalid("a keyword has a wrong value: ", message.substr(message.find("] ") + 2));
  }
}

}  // namespace shardwell

// Fills in one shape for each type. Every draft's form of a keyword is understood, since the forms
// do not conflict.
#include "text/grammar/type_keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/grammar/string_formats.h"

namespace shardwell::grammar {
namespace {

// The names of the types, in the order of ValueType.
constexpr std::array<std::string_view, 6> kTypeNames = {"null",   "boolean", "number",
                                                        "string", "array",   "object"};

ValueType TypeOf(const Json& value) {
  if (LongIntegerDigits(value)) return ValueType::kNumber;
  return static_cast<ValueType>(std::ranges::find(kTypeNames, JsonTypeName(value)) -
                                kTypeNames.begin());
}

// Reads the keywords of one type into a shape of that type.
class KeywordReader {
 public:
  KeywordReader(const Json& schema, Shape& shape, DfaCache& dfas)
      : schema_(schema), shape_(shape), dfas_(dfas) {}

  // Returns whether the schema has any keyword for the type.
  bool Read() {
    if (shape_.type == ValueType::kNumber) ReadNumber();
    if (shape_.type == ValueType::kString) ReadString();
    if (shape_.type == ValueType::kArray) ReadArray();
    if (shape_.type == ValueType::kObject) ReadObject();
    return has_keyword_;
  }

  void ReadUnevaluated() {
    const bool is_array = shape_.type == ValueType::kArray;
    const char* keyword = is_array ? "unevaluatedItems" : "unevaluatedProperties";
    const std::optional<Condition> value = Subschema(keyword);
    if (!value) return;
    const auto may_evaluate = [](const Conditional& conditional) {
      return conditional.source.name == "if" || conditional.source.name == "dependentSchemas";
    };
    if (std::ranges::any_of(shape_.conditionals, may_evaluate))
      return Reject(keyword, "cannot be enforced together with `if` or `dependentSchemas`");
    if (is_array) {
      if (!std::exchange(shape_.describes_rest, true)) AddConditions(shape_.rest, {*value});
      return;
    }
    const std::optional<DfaPtr> names = UndescribedNames(keyword);
    if (!names) return;
    for (auto& [name, property] : shape_.properties) {
      if (!property.is_listed && (*names == nullptr || (*names)->Accepts(name)))
        AddConditions(property.value, {*value});
    }
    shape_.member_rules.push_back({*names, *value});
  }

 private:
  const Json* Get(std::string_view keyword) {
    const Json* value = Find(schema_, keyword);
    has_keyword_ |= value != nullptr;
    return value;
  }

  void Reject(std::string_view keyword, std::string_view reason) {
    shape_.SetUnenforced({&schema_, keyword}, reason);
  }

  std::optional<Condition> Subschema(std::string_view keyword) {
    const Json* value = Get(keyword);
    if (value != nullptr && IsSchema(*value)) return Condition{value};
    if (value != nullptr) Reject(keyword, "must be a schema");
    return std::nullopt;
  }

  std::optional<Decimal> Number(std::string_view keyword) {
    const Json* value = Get(keyword);
    std::optional<Decimal> number = value != nullptr ? Decimal::Of(*value) : std::nullopt;
    if (value != nullptr && !number) Reject(keyword, "must be a finite number");
    return number;
  }

  // Returns a count. One that no output could reach is as good as none.
  std::optional<int> Count(std::string_view keyword) {
    const std::optional<Decimal> count = Number(keyword);
    if (!count) return std::nullopt;
    constexpr int kMaxDigits = 9;
    if (!count->negative && count->is_whole())
      return count->exponent > kMaxDigits ? kUnbounded : std::stoi(count->ToText());
    Reject(keyword, "must be a whole number that is not negative");
    return std::nullopt;
  }

  void ReadSize(std::string_view min_keyword, std::string_view max_keyword) {
    shape_.max_size = Count(max_keyword).value_or(kUnbounded);
    shape_.min_size_source = {&schema_, min_keyword};
    const int min_size = Count(min_keyword).value_or(0);
    if (min_size <= kMaxPatternSize) {
      shape_.min_size = min_size;
    } else {
      Reject(min_keyword, absl::StrCat("must be at most ", kMaxPatternSize));
    }
  }

  void ReadNumber() {
    for (const bool is_upper : {false, true}) {
      const char* inclusive = is_upper ? "maximum" : "minimum";
      const char* exclusive = is_upper ? "exclusiveMaximum" : "exclusiveMinimum";
      // In draft 4 the second keyword is a flag for the first.
      const Json& flag = MemberOrNull(schema_, exclusive);
      ReadBound(inclusive, is_upper, flag == true);
      if (!flag.is_bool()) ReadBound(exclusive, is_upper, /*is_exclusive=*/true);
    }
    const std::optional<Decimal> divisor = Number("multipleOf");
    if (!divisor) return;
    if (divisor->negative || divisor->digits.empty())
      return Reject("multipleOf", "must be positive");
    shape_.RestrictText(dfas_.Multiple(*divisor), {&schema_, "multipleOf"}, dfas_);
  }

  void ReadBound(std::string_view keyword, bool is_upper, bool is_exclusive) {
    if (const std::optional<Decimal> bound = Number(keyword))
      shape_.RestrictText(dfas_.Bound({*bound, is_upper, is_exclusive}), {&schema_, keyword},
                          dfas_);
  }

  void ReadString() {
    ReadSize("minLength", "maxLength");
    if (const Json* pattern = Get("pattern")) {
      if (!pattern->is_string()) return Reject("pattern", "must be a string");
      shape_.RestrictText(dfas_.Pattern(pattern->get_string()), {&schema_, "pattern"}, dfas_);
    }
    // To most validators a format is only a remark. So it gives way to listed values, and to a
    // pattern that contradicts it, as zod's for a time of day does.
    const Json& format = MemberOrNull(schema_, "format");
    if (!format.is_string() || HasMember(schema_, "enum") || HasMember(schema_, "const")) return;
    const std::optional<std::string> pattern = FormatPattern(format.get_string());
    if (!pattern) return;
    has_keyword_ = true;
    const absl::StatusOr<DfaPtr> both = dfas_.Both(shape_.text, dfas_.Builtin(*pattern));
    if (!both.ok() || !(*both)->empty())
      shape_.RestrictText(dfas_.Builtin(*pattern), {&schema_, "format"}, dfas_);
  }

  void ReadArray() {
    ReadSize("minItems", "maxItems");
    // Before draft 2020-12, a list in `items` was what `prefixItems` is now.
    const bool is_old_tuple = MemberOrNull(schema_, "items").is_array();
    const char* prefix_keyword = is_old_tuple ? "items" : "prefixItems";
    if (const Json* prefix = Get(prefix_keyword)) {
      if (prefix->is_array() && std::ranges::all_of(prefix->get_array(), IsSchema)) {
        for (const Json& item : prefix->get_array())
          AddConditions(shape_.prefix.emplace_back(), {{&item}});
      } else {
        Reject(prefix_keyword, "must be a list of schemas");
      }
    }
    if (const std::optional<Condition> rest =
            Subschema(is_old_tuple ? "additionalItems" : "items")) {
      AddConditions(shape_.rest, {*rest});
      shape_.describes_rest = true;
    }
    if (const Json* unique = Get("uniqueItems"); unique != nullptr && *unique != false)
      shape_.unique_items = {&schema_, "uniqueItems"};
    if (Get("contains") != nullptr) Reject("contains", "cannot be enforced; leave it out");
    Get("unevaluatedItems");
  }

  void ReadObject() {
    ReadSize("minProperties", "maxProperties");
    for (const auto& [pattern, value] : NamedSchemas("patternProperties")) {
      const absl::StatusOr<DfaPtr>& names = dfas_.Pattern(pattern);
      if (names.ok()) {
        shape_.member_rules.push_back({*names, {value}});
      } else {
        Reject("patternProperties",
               absl::StrCat("cannot be enforced, since ", names.status().message()));
        // Any name might match the pattern, so none is known to be additional.
        shape_.member_rules.push_back({nullptr, Condition::Always()});
      }
    }
    for (const auto& [name, value] : NamedSchemas("properties")) {
      Property& property = shape_.Name(name);
      AddConditions(property.value, {{value}});
      property.is_listed = true;
      // This is draft 3's form.
      property.is_required = MemberOrNull(*value, "required") == true;
    }
    if (const std::optional<Condition> value = Subschema("additionalProperties")) {
      if (const std::optional<DfaPtr> names = UndescribedNames("additionalProperties"))
        shape_.member_rules.push_back({*names, *value});
    }
    if (!MemberOrNull(schema_, "required").is_bool() && Get("required") != nullptr) {
      for (const Json& name : AsList(schema_.at("required"))) {
        if (name.is_string()) {
          shape_.Name(name.get_string()).is_required = true;
        } else {
          Reject("required", "must be a list of names");
        }
      }
    }
    if (const std::optional<Condition> names = Subschema("propertyNames"))
      AddConditions(shape_.names, {*names});
    Get("unevaluatedProperties");
  }

  // Returns the members of `properties` or `patternProperties`. One that is no schema allows
  // anything.
  std::vector<std::pair<std::string_view, const Json*>> NamedSchemas(std::string_view keyword) {
    std::vector<std::pair<std::string_view, const Json*>> schemas;
    const Json* members = Get(keyword);
    if (members == nullptr) return schemas;
    if (!members->is_object()) {
      Reject(keyword, "must be an object");
      return schemas;
    }
    shape_.lists_members = true;
    for (const auto& member : members->get_object()) {
      const bool is_schema = IsSchema(member.value());
      if (!is_schema)
        Reject(keyword,
               absl::StrCat("must have a schema for ", ToValidUtf8(member.key().substr(0, 64))));
      schemas.emplace_back(member.key(), is_schema ? &member.value() : Condition::Always().json);
    }
    return schemas;
  }

  // Returns the names to which none of the shape's member rules applies, which is null for all
  // names. Returns nullopt if there are none, or if they cannot be told for `keyword`.
  std::optional<DfaPtr> UndescribedNames(std::string_view keyword) {
    DfaPtr names;
    for (const MemberRule& rule : shape_.member_rules) {
      const absl::StatusOr<DfaPtr> others = dfas_.Without(names, rule.names);
      if (!others.ok()) Reject(keyword, "cannot be enforced beside so large patterns");
      if (!others.ok() || (*others)->empty()) return std::nullopt;
      names = *others;
    }
    return names;
  }

  const Json& schema_;
  Shape& shape_;
  DfaCache& dfas_;
  bool has_keyword_ = false;
};

// Returns the shapes of the types that `type` names, or nullopt if it names anything else.
std::optional<Shapes> ShapesOfTypes(const Json& schema, DfaCache& dfas) {
  const std::span<const Json> names = AsList(schema.at("type"));
  const auto is_named = [&](std::string_view name) {
    return std::ranges::any_of(
        names, [&](const Json& one) { return one.is_string() && one.get_string() == name; });
  };
  const auto is_type = [](const Json& name) {
    return name.is_string() &&
           (name == "integer" ||
            std::ranges::count(kTypeNames, std::string_view(name.get_string())) > 0);
  };
  if (names.empty() || !std::ranges::all_of(names, is_type)) return std::nullopt;
  Shapes shapes;
  for (Shape& shape : Shape::OfAllTypes()) {
    if (!is_named(kTypeNames[static_cast<int>(shape.type)])) {
      if (shape.type != ValueType::kNumber || !is_named("integer")) continue;
      shape.is_integer = true;
      shape.RestrictText(dfas.Multiple({.digits = "1", .exponent = 1}), {&schema, "type"}, dfas);
    }
    shape.hint = Shape::Hint::kFor;
    shapes.push_back(std::move(shape));
  }
  return shapes;
}

// Returns the shape of an array or an object that equals `constant`.
Shape ShapeOfContainer(const Json& constant) {
  Shape shape{.type = TypeOf(constant), .hint = Shape::Hint::kFor};
  if (constant.is_array()) {
    for (const Json& item : constant.get_array())
      shape.prefix.push_back({{&item, /*is_constant=*/true}});
    shape.min_size = shape.max_size = static_cast<int>(shape.prefix.size());
    return shape;
  }
  for (const auto& member : constant.get_object()) {
    Property& property = shape.Name(member.key());
    property.value = {{&member.value(), /*is_constant=*/true}};
    property.is_required = property.is_listed = true;
  }
  shape.member_rules.push_back({nullptr, Condition::Never()});
  return shape;
}

}  // namespace

bool IsSchema(const Json& value) { return value.is_object() || value.is_bool(); }

Shapes ReadTypeKeywords(const Json& schema, DfaCache& dfas) {
  const Json* type = Find(schema, "type");
  const std::optional<Shapes> named = type != nullptr ? ShapesOfTypes(schema, dfas) : std::nullopt;
  Shapes shapes = named ? *named : Shape::OfAllTypes();
  bool implies_type = false;
  for (Shape& shape : shapes) {
    if (type != nullptr && !named) {
      shape.SetUnenforced(
          {&schema, "type"},
          absl::StrCat("must name types of JSON, and ",
                       ToValidUtf8(DumpJsonAsParsed(*type).substr(0, 64)), " does not"));
    }
    if (!KeywordReader(schema, shape, dfas).Read()) continue;
    shape.hint = Shape::Hint::kFor;
    implies_type = true;
  }
  Shapes possible;
  for (Shape& shape : shapes) {
    if (implies_type) shape.hint = std::max(shape.hint, Shape::Hint::kAgainst);
    if (shape.Prune()) possible.push_back(std::move(shape));
  }
  return possible;
}

void ReadUnevaluatedKeywords(const Json& schema, Shape& shape, DfaCache& dfas) {
  if (shape.type == ValueType::kArray || shape.type == ValueType::kObject)
    KeywordReader(schema, shape, dfas).ReadUnevaluated();
}

std::optional<Shapes> ShapesOfConstants(std::span<const Json> constants) {
  Shapes shapes;
  std::map<ValueType, Shape::Values> scalars;
  for (const Json& constant : constants) {
    const ValueType type = TypeOf(constant);
    if (constant.is_structured()) {
      shapes.push_back(ShapeOfContainer(constant));
    } else if (type == ValueType::kString) {
      const std::string value(constant.get_string());
      scalars[type].emplace(value, value);
    } else if (type != ValueType::kNumber) {
      scalars[type].emplace(DumpJson(constant), DumpJson(constant));
    } else if (const std::optional<Decimal> number = Decimal::Of(constant)) {
      scalars[type].emplace(number->ToText(), DumpJsonAsParsed(constant));
    } else {
      return std::nullopt;
    }
  }
  for (auto& [type, values] : scalars) {
    shapes.push_back({.type = type,
                      .hint = Shape::Hint::kFor,
                      .values = std::make_shared<const Shape::Values>(std::move(values))});
  }
  return shapes;
}

}  // namespace shardwell::grammar

// Reads the keywords that apply other subschemas to the same value.
#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "text/grammar/type_keywords.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

void SetUnenforced(Shapes& shapes, Keyword keyword, std::string_view reason) {
  for (Shape& shape : shapes) shape.SetUnenforced(keyword, reason);
}

void AddConditional(Shapes& shapes, const Conditional& conditional) {
  for (Shape& shape : shapes) shape.conditionals.push_back(conditional);
}

bool ShareType(const Shapes& a, const Shapes& b) {
  return std::ranges::find_first_of(a, b, {}, &Shape::type, &Shape::type) != a.end();
}

// Returns the only value that a property may have, if its first condition plainly says so.
const Json* ConstantOf(const Property& property) {
  if (property.value.empty() || property.value[0].is_constant ||
      property.value[0].negated_by.schema != nullptr)
    return nullptr;
  const Json& schema = *property.value[0].json;
  const std::span<const Json> values = AsList(MemberOrNull(schema, "enum"));
  return values.size() == 1 ? values.data() : Find(schema, "const");
}

// Returns false only if no value fits both shapes. It is quick for the unions that tend to be long:
// those of constants, and of objects that a constant property tells apart.
bool MayOverlap(const Shape& a, const Shape& b) {
  if (a.type != b.type) return false;
  if (a.values != nullptr && b.values != nullptr && a.values->size() == 1)
    return b.values->contains(a.values->begin()->first);
  return std::ranges::none_of(a.properties, [&](const auto& entry) {
    CountWork();
    const Json* own = entry.second.is_required ? ConstantOf(entry.second) : nullptr;
    if (own == nullptr || !own->is_string() || !b.properties.contains(entry.first)) return false;
    const Json* theirs = ConstantOf(b.properties.at(entry.first));
    return theirs != nullptr && theirs->is_string() && *theirs != *own;
  });
}

}  // namespace

const Shapes& SchemaReader::Read(const Condition& condition) {
  if (const auto known = shapes_.find(condition); known != shapes_.end()) return known->second;
  Shapes shapes;
  if (condition.negated_by.schema != nullptr) {
    shapes = Shape::OfAllTypes();
    AddConditional(shapes, {condition.negated_by, condition.Negated({}), Condition::Never()});
  } else if (condition.is_constant) {
    shapes = ShapesOfConstants({condition.json, 1}).value_or(Shapes());
  } else if (condition.IsAlways()) {
    shapes = Shape::OfAllTypes();
  } else if (!condition.IsNever()) {
    open_.insert(condition.json);
    shapes = ReadSchema(*condition.json);
    open_.erase(condition.json);
  }
  return shapes_[condition] = std::move(shapes);
}

void SchemaReader::Narrow(Shapes& shapes, const Shapes& others, Keyword source) {
  const size_t max_shapes = shapes.size() + others.size() + kMaxNewShapes;
  Shapes narrowed;
  for (const Shape& shape : shapes) {
    for (const Shape& other : others) {
      std::optional<Shape> both = Intersect(shape, other, dfas_);
      if (both) narrowed.push_back(*std::move(both));
      if (Spend(shape.type == other.type ? shape.Weight() + other.Weight() : 1) &&
          narrowed.size() <= max_shapes)
        continue;
      return SetUnenforced(shapes, source,
                           "cannot be enforced, since it makes too many combinations");
    }
  }
  shapes = std::move(narrowed);
}

Shapes SchemaReader::ReadSchema(const Json& schema) {
  Shapes shapes = ReadTypeKeywords(schema, dfas_);
  ReadConstants(schema, shapes);
  ReadReference(schema, shapes);
  for (const Json& part : Branches(schema, "allOf", shapes))
    Narrow(shapes, ReadInPlace(part, {&schema, "allOf"}), {&schema, "allOf"});
  ReadUnion(schema, "anyOf", shapes);
  ReadUnion(schema, "oneOf", shapes);
  ReadConditionals(schema, shapes);
  for (Shape& shape : shapes) ReadUnevaluatedKeywords(schema, shape, dfas_);
  return shapes;
}

void SchemaReader::ReadConstants(const Json& schema, Shapes& shapes) {
  for (const std::string_view keyword : {"const", "enum"}) {
    const Json* value =
        keyword == "const" ? schema.get_object().if_contains(keyword) : Find(schema, keyword);
    if (value == nullptr) continue;
    if (keyword == "enum" && (!value->is_array() || IsEmpty(*value))) {
      SetUnenforced(shapes, {&schema, keyword}, "must be a list of at least one value");
    } else if (const std::optional<Shapes> constants =
                   ShapesOfConstants(keyword == "enum" ? AsList(*value) : std::span(value, 1))) {
      if (keyword == "enum" && HasMember(schema, "type") && !ShareType(shapes, *constants)) {
        SetUnenforced(shapes, {&schema, keyword},
                      "cannot be enforced, since none of its values has the `type` beside it");
      } else {
        Narrow(shapes, *constants, {&schema, keyword});
      }
    } else {
      SetUnenforced(shapes, {&schema, keyword}, "must not have a number that is not finite");
    }
  }
}

void SchemaReader::ReadReference(const Json& schema, Shapes& shapes) {
  for (const char* keyword : {"$dynamicRef", "$recursiveRef"}) {
    if (HasMember(schema, keyword))
      SetUnenforced(shapes, {&schema, keyword}, "is not supported; use `$ref`");
  }
  const Json* reference = Find(schema, "$ref");
  if (reference == nullptr) return;
  const Keyword source{&schema, "$ref"};
  if (!reference->is_string()) return SetUnenforced(shapes, source, "must be a string");
  const absl::StatusOr<const Json*> target = document_.Resolve(schema, reference->get_string());
  if (!target.ok()) return SetUnenforced(shapes, source, target.status().message());
  if (!IsSchema(**target)) return SetUnenforced(shapes, source, "must name a schema");
  Narrow(shapes, ReadInPlace(**target, source), source);
}

void SchemaReader::ReadUnion(const Json& schema, std::string_view keyword, Shapes& shapes) {
  const Keyword source{&schema, keyword};
  // OpenAPI's discriminator tells the branches apart by a property, which must therefore be there
  // even if, as Pydantic writes it, it has a default.
  const Json& tag = MemberOrNull(MemberOrNull(schema, "discriminator"), "propertyName");
  std::vector<Shapes> branches;
  for (const Json& branch : Branches(schema, keyword, shapes)) {
    branches.push_back(ReadInPlace(branch, source));
    for (Shape& shape : branches.back()) {
      if (shape.type == ValueType::kObject && tag.is_string())
        shape.Name(tag.get_string()).is_required = true;
    }
  }
  if (branches.empty()) return;
  if (keyword == "oneOf") ExcludeOtherBranches(source, branches);
  Shapes all;
  for (Shapes& branch : branches) std::ranges::move(branch, std::back_inserter(all));
  Narrow(shapes, all, source);
}

void SchemaReader::ExcludeOtherBranches(Keyword source, std::vector<Shapes>& branches) {
  const JsonArray& schemas = source.schema->at(source.name).get_array();
  for (size_t own = 0; own < branches.size(); ++own) {
    for (Shape& shape : branches[own]) {
      for (size_t other = 0; other < branches.size(); ++other) {
        if (!Spend(std::ssize(branches[other]))) {
          shape.SetUnenforced(source,
                              "cannot be enforced, since it has too many branches; use `anyOf`");
          break;
        }
        const auto overlaps = [&](const Shape& theirs) { return MayOverlap(shape, theirs); };
        if (other != own && std::ranges::any_of(branches[other], overlaps))
          shape.conditionals.push_back({source, {&schemas[other]}, Condition::Never()});
      }
    }
  }
}

void SchemaReader::ReadConditionals(const Json& schema, Shapes& shapes) {
  const auto subschema = [&](std::string_view keyword) -> std::optional<Condition> {
    const Json* value = Find(schema, keyword);
    if (value != nullptr && IsSchema(*value)) return Condition{value};
    if (value != nullptr) SetUnenforced(shapes, {&schema, keyword}, "must be a schema");
    return std::nullopt;
  };
  if (const std::optional<Condition> test = subschema("not"))
    AddConditional(shapes, {{&schema, "not"}, *test, Condition::Never()});
  if (const std::optional<Condition> test = subschema("if")) {
    AddConditional(shapes, {{&schema, "if"},
                            *test,
                            subschema("then").value_or(Condition::Always()),
                            subschema("else").value_or(Condition::Always())});
  }
  for (Shape& shape : shapes) {
    if (shape.type != ValueType::kObject) continue;
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"})
      ReadDependencies(schema, keyword, shape);
  }
}

void SchemaReader::ReadDependencies(const Json& schema, std::string_view keyword, Shape& object) {
  const Json* dependencies = Find(schema, keyword);
  if (dependencies == nullptr) return;
  const Keyword source{&schema, keyword};
  if (!dependencies->is_object()) return object.SetUnenforced(source, "must be an object");
  for (const auto& member : dependencies->get_object()) {
    if (!Spend(object.Weight())) return object.SetUnenforced(source, "has too many entries");
    const Json& then = member.value();
    if (IsSchema(then) || std::ranges::all_of(AsList(then), &Json::is_string)) {
      object.conditionals.push_back({source, Requiring(Json(member.key())),
                                     IsSchema(then) ? Condition{&then} : Requiring(then)});
    } else {
      object.SetUnenforced(source, "must have a schema or a list of names for each name");
    }
  }
}

Shapes SchemaReader::ReadInPlace(const Json& schema, Keyword source) {
  std::string reason = "is circular: a schema contains itself with no item or property between";
  if (open_.size() >= kMaxMergeDepth) {
    reason =
        absl::StrCat("is nested in more than ", kMaxMergeDepth, " references and combinations");
  } else if (!open_.contains(&schema)) {
    const Shapes& shapes = Read({&schema});
    for (const Shape& shape : shapes) Spend(shape.Weight());
    if (Spend(0)) return shapes;
    reason = "cannot be enforced, since it makes too many combinations";
  }
  Shapes shapes = Shape::OfAllTypes();
  SetUnenforced(shapes, source, reason);
  return shapes;
}

std::span<const Json> SchemaReader::Branches(const Json& schema, std::string_view keyword,
                                             Shapes& shapes) {
  const Json* list = Find(schema, keyword);
  if (list == nullptr) return {};
  if (list->is_array() && (keyword == "allOf" || !IsEmpty(*list)) &&
      std::ranges::all_of(list->get_array(), IsSchema))
    return AsList(*list);
  SetUnenforced(shapes, {&schema, keyword}, "must be a list of schemas");
  return {};
}

Condition SchemaReader::Requiring(const Json& names) {
  Json& schema = made_.emplace_back(JsonObject());
  schema.get_object()["required"] = names;
  return {&schema};
}

}  // namespace shardwell::grammar

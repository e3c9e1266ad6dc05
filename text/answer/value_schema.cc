// Collects the parts of a schema, and the types that they name.
#include "text/answer/value_schema.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/strip.h"
#include "base/json.h"

namespace shardwell {
namespace {

// The most parts, and the most listed values, that count for one value.
constexpr size_t kMaxParts = 256;

// Returns the types that `name` stands for. Schemas written by hand also have Python's names.
int TypesNamed(std::string_view name) {
  constexpr int kNumber = kJsonInteger | kJsonFraction;
  constexpr std::pair<std::string_view, int> kNames[] = {
      {"null", kJsonNull},       {"boolean", kJsonBoolean}, {"bool", kJsonBoolean},
      {"integer", kJsonInteger}, {"int", kJsonInteger},     {"number", kNumber},
      {"float", kNumber},        {"string", kJsonString},   {"str", kJsonString},
      {"array", kJsonArray},     {"list", kJsonArray},      {"object", kJsonObject},
      {"dict", kJsonObject}};
  for (const auto& [known_name, types] : kNames) {
    if (known_name == name) return types;
  }
  return 0;
}

// Returns the first entries of the list that `keyword` has in `schema`.
std::span<const Json> Entries(const Json& schema, std::string_view keyword) {
  const std::span<const Json> entries = AsList(MemberOrNull(schema, keyword));
  return entries.first(std::min(entries.size(), kMaxParts));
}

}  // namespace

ValueSchema::ValueSchema(const Json& root) : root_(&root) {
  AddPart(root, /*is_alternative=*/false);
}

int ValueSchema::AddOwnTypes(const Json& schema) {
  int types = 0;
  for (const Json& type : Entries(schema, "type")) {
    if (type.is_string()) types |= TypesNamed(type.get_string());
  }
  const auto list = [&](const Json& value) {
    types |= value.is_int64() ? int{kJsonInteger} : TypesNamed(JsonTypeName(value));
    if (listed_.size() < kMaxParts) listed_.push_back(&value);
  };
  if (HasMember(schema, "const")) list(schema.at("const"));
  std::ranges::for_each(Entries(schema, "enum"), list);
  types_ |= types;
  if (types_ != 0 && MemberOrNull(schema, "nullable") == true) types_ |= kJsonNull;
  return types;
}

void ValueSchema::AddPart(const Json& schema, bool is_alternative) {
  if (!schema.is_object() || parts_.size() == kMaxParts) {
    has_open_alternative_ |= is_alternative && schema != false;
    return;
  }
  if (std::ranges::count(parts_, &schema, &Part::schema) > 0) return;
  const int types = AddOwnTypes(schema);
  const Json* target = nullptr;
  if (const Json& reference = MemberOrNull(schema, "$ref"); reference.is_string()) {
    boost::system::error_code error;
    target = root_->find_pointer(absl::StripPrefix(reference.get_string(), "#"), error);
  }
  const bool is_whole = target == nullptr && !HasMember(schema, "allOf") &&
                        !HasMember(schema, "anyOf") && !HasMember(schema, "oneOf");
  const int possible_types = types != 0 ? types : ~0;
  parts_.push_back({&schema, is_alternative, is_whole ? possible_types : 0});
  has_open_alternative_ |= is_alternative && is_whole && types == 0;
  has_required_type_ |= !is_alternative && types != 0;

  if (target != nullptr) AddPart(*target, is_alternative);
  for (const Json& part : Entries(schema, "allOf")) AddPart(part, is_alternative);
  for (const char* keyword : {"anyOf", "oneOf"}) {
    for (const Json& part : Entries(schema, keyword)) AddPart(part, /*is_alternative=*/true);
  }
}

ValueSchema ValueSchema::EmptyChild() const {
  ValueSchema child;
  child.root_ = root_;
  child.has_open_alternative_ = has_open_alternative_;
  return child;
}

ValueSchema ValueSchema::Member(std::string_view key) const {
  ValueSchema member = EmptyChild();
  for (const Part& part : parts_) {
    const Json& others = MemberOrNull(*part.schema, "additionalProperties");
    const Json& patterns = MemberOrNull(*part.schema, "patternProperties");
    if (const Json* property = Find(MemberOrNull(*part.schema, "properties"), key)) {
      member.AddPart(*property, part.is_alternative);
    } else if (patterns.is_object() && !patterns.get_object().empty()) {
      // Patterns are not matched. Pydantic writes a single one for a dict whose keys have a
      // pattern.
      member.has_open_alternative_ = true;
      member.AddPart(others, /*is_alternative=*/true);
      if (patterns.get_object().size() == 1)
        member.AddPart(patterns.get_object().begin()->value(), /*is_alternative=*/true);
    } else if (!others.is_null() || (part.described_types & kJsonObject) != 0) {
      member.AddPart(others, part.is_alternative);
    }
  }
  return member;
}

ValueSchema ValueSchema::Item() const {
  ValueSchema item = EmptyChild();
  for (const Part& part : parts_) {
    const Json& items = MemberOrNull(*part.schema, "items");
    if (HasMember(*part.schema, "prefixItems")) {
      // The items of a tuple differ in type, and are left as they are written.
      item.has_open_alternative_ = true;
    } else if (!items.is_null() || (part.described_types & kJsonArray) != 0) {
      item.AddPart(items, part.is_alternative);
    }
  }
  return item;
}

bool ValueSchema::Lists(std::string_view text) const {
  return std::ranges::any_of(listed_, [text](const Json* value) {
    return value->is_string() && value->get_string() == text;
  });
}

bool ValueSchema::Expects(std::string_view key) const {
  bool has_keys = false;
  for (const Part& part : parts_) {
    const Json& properties = MemberOrNull(*part.schema, "properties");
    if (HasMember(properties, key)) return true;
    has_keys |= !IsEmpty(properties);
  }
  return !has_keys;
}

}  // namespace shardwell

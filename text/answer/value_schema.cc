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

ValueSchema::ValueSchema(const Json& root) : root_(&root) { AddPart(root); }

void ValueSchema::AddPart(const Json& schema) {
  if (!schema.is_object() || parts_.size() == kMaxParts || std::ranges::count(parts_, &schema) > 0)
    return;
  parts_.push_back(&schema);
  for (const Json& type : Entries(schema, "type")) {
    if (type.is_string()) types_ |= TypesNamed(type.get_string());
  }
  if (types_ != 0 && MemberOrNull(schema, "nullable") == true) types_ |= kJsonNull;
  const auto list = [this](const Json& value) {
    types_ |= value.is_int64() ? int{kJsonInteger} : TypesNamed(JsonTypeName(value));
    if (listed_.size() < kMaxParts) listed_.push_back(&value);
  };
  if (HasMember(schema, "const")) list(schema.at("const"));
  std::ranges::for_each(Entries(schema, "enum"), list);

  if (const Json& reference = MemberOrNull(schema, "$ref"); reference.is_string()) {
    boost::system::error_code error;
    const std::string_view pointer = absl::StripPrefix(reference.get_string(), "#");
    if (const Json* target = root_->find_pointer(pointer, error)) AddPart(*target);
  }
  for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
    for (const Json& part : Entries(schema, keyword)) AddPart(part);
  }
  // Pydantic writes Optional[Any] with an alternative that is empty.
  if (!HasMember(schema, "type") && std::ranges::any_of(Entries(schema, "anyOf"), IsEmpty))
    types_ = ~0;
}

ValueSchema ValueSchema::Member(std::string_view key) const {
  ValueSchema member;
  member.root_ = root_;
  for (const Json* part : parts_) {
    if (const Json* property = Find(MemberOrNull(*part, "properties"), key)) {
      member.AddPart(*property);
      continue;
    }
    member.AddPart(MemberOrNull(*part, "additionalProperties"));
    // Pydantic describes a dict whose keys have a pattern with a single entry here.
    const Json& patterns = MemberOrNull(*part, "patternProperties");
    if (patterns.is_object() && patterns.get_object().size() == 1)
      member.AddPart(patterns.get_object().begin()->value());
  }
  return member;
}

ValueSchema ValueSchema::Item() const {
  ValueSchema item;
  item.root_ = root_;
  for (const Json* part : parts_) {
    // The items of a tuple differ in type, and are left as they are written.
    if (!HasMember(*part, "prefixItems")) item.AddPart(MemberOrNull(*part, "items"));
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
  for (const Json* part : parts_) {
    const Json& properties = MemberOrNull(*part, "properties");
    if (HasMember(properties, key)) return true;
    has_keys |= !IsEmpty(properties);
  }
  return !has_keys;
}

}  // namespace shardwell

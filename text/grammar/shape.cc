// The operations on shapes that need not look into their items and members.
#include "text/grammar/shape.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

Conditions RulesFor(const Shape& shape, std::string_view name) {
  Conditions conditions;
  for (const MemberRule& rule : shape.member_rules) {
    CountWork();
    if (rule.names == nullptr || rule.names->Accepts(name)) AddConditions(conditions, {rule.value});
  }
  return conditions;
}

void IntersectScalars(Shape& both, const Shape& other, DfaCache& dfas) {
  if (other.text != nullptr) both.RestrictText(other.text, other.text_source, dfas);
  both.is_integer |= other.is_integer;
  if (other.values == nullptr || other.values == both.values) return;
  if (both.values == nullptr) {
    both.values = other.values;
    return;
  }
  const bool has_fewer = both.values->size() <= other.values->size();
  Shape::Values common;
  for (const auto& value : has_fewer ? *both.values : *other.values) {
    if ((has_fewer ? other.values : both.values)->contains(value.first)) common.insert(value);
  }
  both.values = std::make_shared<const Shape::Values>(std::move(common));
}

void IntersectItems(Shape& both, const Shape& other) {
  both.prefix.resize(std::max(both.prefix.size(), other.prefix.size()), both.rest);
  for (size_t i = 0; i < both.prefix.size(); ++i) AddConditions(both.prefix[i], other.Item(i));
  AddConditions(both.rest, other.rest);
  both.describes_rest |= other.describes_rest;
  if (other.unique_items.schema != nullptr) both.unique_items = other.unique_items;
}

void IntersectMembers(Shape& both, const Shape& other) {
  for (auto& [name, property] : both.properties) {
    if (!other.properties.contains(name)) AddConditions(property.value, RulesFor(other, name));
  }
  const int64_t first_order = both.next_order;
  for (const auto& [name, theirs] : other.properties) {
    const bool is_new = !both.properties.contains(name);
    Property& property = both.Name(name);
    AddConditions(property.value, theirs.value);
    if (is_new || (theirs.is_listed && !property.is_listed))
      property.order = first_order + theirs.order;
    property.is_required |= theirs.is_required;
    property.is_listed |= theirs.is_listed;
  }
  for (const auto& [name, property] : both.properties)
    both.next_order = std::max(both.next_order, property.order + 1);
  for (const MemberRule& rule : other.member_rules) {
    const auto is_same = [&](const MemberRule& own) {
      return own.names == rule.names && own.value == rule.value;
    };
    if (std::ranges::none_of(both.member_rules, is_same)) both.member_rules.push_back(rule);
  }
  AddConditions(both.names, other.names);
  both.lists_members |= other.lists_members;
}

}  // namespace

Condition Condition::Always() {
  static const Json always(true);
  return {&always};
}

Condition Condition::Never() {
  static const Json never(false);
  return {&never};
}

Condition Condition::Negated(Keyword cause) const {
  if (IsAlways()) return Never();
  if (IsNever()) return Always();
  return {json, is_constant, negated_by.schema == nullptr ? cause : Keyword()};
}

bool Condition::IsAlways() const {
  return !is_constant && negated_by.schema == nullptr &&
         (json->is_bool() ? json->get_bool() : json->is_object() && json->get_object().empty());
}

bool Condition::IsNever() const { return !is_constant && json->is_bool() && !json->get_bool(); }

void AddConditions(Conditions& conditions, const Conditions& more) {
  for (const Condition& condition : more) {
    CountWork();
    if (!condition.IsAlways() && std::ranges::count(conditions, condition) == 0)
      conditions.push_back(condition);
  }
}

Shapes Shape::OfAllTypes() {
  return {{.type = ValueType::kNull,
           .values = std::make_shared<const Values>(Values{{"null", "null"}})},
          {.type = ValueType::kBoolean,
           .values = std::make_shared<const Values>(Values{{"false", "false"}, {"true", "true"}})},
          {.type = ValueType::kNumber},
          {.type = ValueType::kString},
          {.type = ValueType::kArray},
          {.type = ValueType::kObject}};
}

void Shape::SetUnenforced(Keyword keyword, std::string_view reason) {
  if (unenforced == nullptr)
    unenforced = std::make_shared<const Unenforced>(Unenforced{keyword, std::string(reason)});
}

void Shape::RestrictText(const absl::StatusOr<DfaPtr>& dfa, Keyword source, DfaCache& dfas) {
  const absl::StatusOr<DfaPtr> both = dfa.ok() ? dfas.Both(text, *dfa) : dfa;
  if (!both.ok())
    return SetUnenforced(source,
                         absl::StrCat("cannot be enforced, since ", both.status().message()));
  text = *both;
  text_source = source;
}

bool Shape::Allows(const std::string& value) const {
  CountWork();
  if (values != nullptr && !values->contains(value)) return false;
  const auto length = static_cast<int64_t>(CountCharacters(value));
  if (type == ValueType::kString && (length < min_size || length > max_size)) return false;
  return text == nullptr || text->Accepts(value);
}

bool Shape::Prune() {
  if (values != nullptr) {
    const auto is_forbidden = [this](const auto& value) { return !Allows(value.first); };
    const bool is_plain = text == nullptr && min_size == 0 && max_size == kUnbounded;
    if (!is_plain && std::ranges::any_of(*values, is_forbidden)) {
      Values kept = *values;
      std::erase_if(kept, is_forbidden);
      values = std::make_shared<const Values>(std::move(kept));
    }
    return !values->empty();
  }
  if (min_size > max_size || (text != nullptr && text->empty())) return false;
  return std::ranges::none_of(properties, [](const auto& entry) {
    return entry.second.is_required && std::ranges::any_of(entry.second.value, &Condition::IsNever);
  });
}

Property& Shape::Name(std::string_view name) {
  const auto [entry, is_new] = properties.try_emplace(name);
  if (is_new) entry->second = {.value = RulesFor(*this, name), .order = next_order++};
  return entry->second;
}

bool Shape::HasOtherMembers() const {
  bool is_described = !lists_members;
  for (const MemberRule& rule : member_rules) {
    if (rule.value.IsNever() && rule.names == nullptr) return false;
    is_described |= !rule.value.IsNever();
  }
  return is_described;
}

int64_t Shape::Weight() const {
  // A shape's own fields take about as much memory as this many properties.
  constexpr int64_t kEmptyWeight = 3;
  return kEmptyWeight + std::ssize(properties) + std::ssize(prefix) + std::ssize(conditionals) +
         std::ssize(member_rules);
}

std::optional<Shape> Intersect(const Shape& a, const Shape& b, DfaCache& dfas) {
  if (a.type != b.type) return std::nullopt;
  Shape both = a;
  both.hint = std::max(a.hint, b.hint);
  if (both.unenforced == nullptr) both.unenforced = b.unenforced;
  both.conditionals.insert(both.conditionals.end(), b.conditionals.begin(), b.conditionals.end());
  if (b.min_size > a.min_size) both.min_size_source = b.min_size_source;
  both.min_size = std::max(a.min_size, b.min_size);
  both.max_size = std::min(a.max_size, b.max_size);
  IntersectScalars(both, b, dfas);
  IntersectItems(both, b);
  IntersectMembers(both, b);
  if (!both.Prune()) return std::nullopt;
  return both;
}

Shape AsTest(Shape shape) {
  shape.hint = Shape::Hint::kNone;
  shape.lists_members = false;
  return shape;
}

}  // namespace shardwell::grammar

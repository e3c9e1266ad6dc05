// Negates each constraint of a shape in turn.
#include "text/grammar/shape_difference.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell::grammar {
namespace {

// A number with this many characters is not rounded to a double on the other side of a bound.
constexpr int kMaxExactNumberLength = 16;

// Returns the automaton for the strings, or the spellings of the numbers, that `shape` allows
// whatever their length. It is null for all.
absl::StatusOr<DfaPtr> TextsOf(const Shape& shape, DfaCache& dfas) {
  if (shape.values == nullptr) return shape.text;
  std::vector<std::string_view> values;
  std::string pattern;
  for (const auto& [value, spelling] : *shape.values) {
    values.push_back(value);
    const size_t point = value.find('.');
    absl::StrAppend(
        &pattern, pattern.empty() ? "^" : "|^", value.substr(0, point),
        point == std::string::npos ? "(\\.0+)?$" : absl::StrCat("\\", value.substr(point), "0*$"));
  }
  return shape.type == ValueType::kNumber ? dfas.Pattern(pattern) : Dfa::OneOf(values);
}

class Differ {
 public:
  Differ(const Shape& shape, const Shape& other, Keyword source, DfaCache& dfas)
      : shape_(shape), other_(other), source_(source), dfas_(dfas) {}

  ShapeDifference Run() {
    if (shape_.values != nullptr) {
      Shape::Values values = *shape_.values;
      std::erase_if(values, [&](const auto& value) { return other_.Allows(value.first); });
      AddWay().values = std::make_shared<const Shape::Values>(std::move(values));
    } else if (shape_.type == ValueType::kObject) {
      DifferInMembers();
    } else {
      if (shape_.type != ValueType::kNumber) DifferInSize();
      if (shape_.type == ValueType::kArray) DifferInItems();
      if (other_.text != nullptr || other_.values != nullptr) DifferInText();
    }
    return std::move(result_);
  }

 private:
  Shape& AddWay() {
    // So many ways are refused in any case.
    constexpr size_t kMaxWays = 1000;
    if (result_.ways.size() < kMaxWays) return result_.ways.emplace_back(shape_);
    result_.is_partial = true;
    return result_.ways.back();
  }

  void DifferInSize() {
    if (shape_.min_size < other_.min_size)
      AddWay().max_size = std::min(shape_.max_size, other_.min_size - 1);
    if (shape_.max_size > other_.max_size) {
      if (other_.max_size >= kMaxPatternSize) {
        result_.is_partial = true;
        return;
      }
      Shape& way = AddWay();
      way.min_size = std::max(shape_.min_size, other_.max_size + 1);
      way.min_size_source = source_;
    }
  }

  void DifferInText() {
    const absl::StatusOr<DfaPtr> theirs = TextsOf(other_, dfas_);
    Shape& way = AddWay();
    way.RestrictText(theirs.ok() ? dfas_.Without(nullptr, *theirs) : theirs, source_, dfas_);
    if (shape_.type != ValueType::kNumber) return;
    // The automata for numbers reject some spellings whatever their value, so those are ruled out.
    way.RestrictText(dfas_.Builtin(R"(^(?!-0(\.0*)?$)[^eE]*$)"), source_, dfas_);
    if (!way.is_integer) way.max_size = std::min(way.max_size, kMaxExactNumberLength);
  }

  // Returns the opposite of each of `theirs` that `own` lacks.
  Conditions Violations(const Conditions& own, const Conditions& theirs) const {
    Conditions violations;
    for (const Condition& condition : theirs) {
      if (std::ranges::count(own, condition) == 0) violations.push_back(condition.Negated(source_));
    }
    return violations;
  }

  // Of the items after both prefixes, only the first is considered.
  void DifferInItems() {
    const size_t last = std::max(shape_.prefix.size(), other_.prefix.size());
    for (size_t index = 0; index <= last && std::cmp_less(index, shape_.max_size); ++index) {
      for (const Condition& violation : Violations(shape_.Item(index), other_.Item(index))) {
        Shape& way = AddWay();
        way.describes_rest |= way.prefix.empty();
        way.prefix.resize(std::max(way.prefix.size(), index + 1), way.rest);
        AddConditions(way.prefix[index], {violation});
        way.min_size = std::max(way.min_size, static_cast<int>(index) + 1);
      }
    }
    result_.is_partial |=
        other_.unique_items.schema != nullptr && shape_.unique_items.schema == nullptr;
  }

  void DifferInMembers() {
    const bool has_other_members = shape_.HasOtherMembers();
    for (const auto& [name, theirs] : other_.properties) {
      const auto own = shape_.properties.find(name);
      if (!theirs.is_required || (own != shape_.properties.end() && own->second.is_required))
        continue;
      // If the name would not be generated anyway, nothing else need be given up.
      const bool suffices = own == shape_.properties.end() && !has_other_members;
      if (suffices) result_ = {};
      AddWay().Name(name).value = {Condition::Never()};
      if (suffices) return;
    }
    DifferInSize();
    Shape own = shape_;
    Shape theirs = other_;
    for (const auto& [name, property] : other_.properties) {
      if (has_other_members) own.Name(name);
    }
    for (const auto& [name, property] : own.properties) {
      for (const Condition& violation : Violations(property.value, theirs.Name(name).value)) {
        Property& changed = AddWay().Name(name);
        AddConditions(changed.value, {violation});
        changed.is_required = true;
      }
    }
    const auto constrains = [](const MemberRule& rule) { return !rule.value.IsAlways(); };
    result_.is_partial |=
        has_other_members && (std::ranges::any_of(other_.member_rules, constrains) ||
                              !Violations(shape_.names, other_.names).empty());
  }

  const Shape& shape_;
  const Shape& other_;
  const Keyword source_;
  DfaCache& dfas_;
  ShapeDifference result_;
};

}  // namespace

ShapeDifference DifferenceOf(const Shape& shape, const Shape& other, Keyword source,
                             DfaCache& dfas) {
  return Differ(shape, other, source, dfas).Run();
}

}  // namespace shardwell::grammar

// Intersects the shapes of conditions, and then splits each by its conditionals. Whatever is proved
// impossible is dropped at once, which for ordinary schemas keeps the shapes few.
#include "text/grammar/schema_solver.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "text/grammar/shape_difference.h"

namespace shardwell::grammar {
namespace {

// How deeply IsImpossible looks into items and members.
constexpr int kMaxProofDepth = 32;

void Append(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

std::string_view WhyNotEnforced(Keyword keyword) {
  if (keyword.name == "oneOf") {
    return "cannot be enforced, since its branches overlap; use `anyOf`, or require a property "
           "that "
           "tells them apart";
  }
  return "cannot be enforced in this form, or makes too many combinations; simplify it";
}

}  // namespace

const Shapes& SchemaSolver::Solve(const Conditions& conditions) {
  if (const auto known = solutions_.find(conditions); known != solutions_.end())
    return known->second;
  open_.insert(conditions);
  Shapes shapes = reader_.Read(conditions.empty() ? Condition::Always() : conditions[0]);
  for (size_t i = 1; i < conditions.size(); ++i) {
    const Condition& condition = conditions[i];
    const bool is_negated = condition.negated_by.schema != nullptr;
    reader_.Narrow(
        shapes, reader_.Read(condition),
        is_negated
            ? condition.negated_by
            : Keyword{condition.json->is_object() ? condition.json : &document_.root(), "allOf"});
  }
  shapes = Settle(shapes);
  open_.erase(conditions);
  return solutions_[conditions] = std::move(shapes);
}

bool SchemaSolver::IsImpossible(const Conditions& conditions) {
  if (const auto known = impossible_.find(conditions); known != impossible_.end())
    return known->second;
  if (open_.contains(conditions) || depth_ >= kMaxProofDepth || !Spend(std::ssize(conditions)))
    return false;
  // This is the answer if the question comes up again on the way.
  impossible_[conditions] = false;
  ++depth_;
  const bool is_impossible = std::ranges::all_of(
      Solve(conditions), [this](const Shape& shape) { return IsImpossible(shape); });
  --depth_;
  return impossible_[conditions] = is_impossible;
}

bool SchemaSolver::IsImpossible(const Shape& shape) {
  for (size_t index = 0; index <= shape.prefix.size() && shape.type == ValueType::kArray; ++index) {
    if (std::cmp_less(index, shape.min_size) && IsImpossible(shape.Item(index))) return true;
  }
  int64_t num_required = 0;
  for (const auto& [name, property] : shape.properties) {
    if (property.is_required && (++num_required > shape.max_size || IsImpossible(property.value)))
      return true;
  }
  return false;
}

bool SchemaSolver::AreDisjoint(const Shape& a, const Shape& b) {
  if (a.type != b.type) return true;
  Spend(a.Weight() + b.Weight());
  const std::optional<Shape> both = Intersect(a, b, dfas_);
  return !both || IsImpossible(*both);
}

Shapes SchemaSolver::Settle(const Shapes& given) {
  std::set<Keyword> given_up;
  Shapes pending(given.rbegin(), given.rend());
  Shapes settled;
  while (!pending.empty()) {
    Shape shape = std::move(pending.back());
    pending.pop_back();
    if (shape.conditionals.empty()) {
      settled.push_back(std::move(shape));
      continue;
    }
    const Conditional conditional = shape.conditionals.back();
    shape.conditionals.pop_back();
    const bool may_apply = !given_up.contains(conditional.source) && Spend(1);
    std::optional<Shapes> parts = may_apply ? Apply(shape, conditional) : std::nullopt;
    const size_t count = settled.size() + pending.size() + (parts ? parts->size() : 1);
    if (parts && count <= given.size() + kMaxNewShapes) {
      std::ranges::reverse(*parts);
      Append(pending, *std::move(parts));
    } else if (may_apply && count > given.size() + kMaxNewShapes / 8) {
      // Start again without the keyword, since half of it has cost much and means nothing.
      given_up.insert(conditional.source);
      pending.assign(given.rbegin(), given.rend());
      settled.clear();
      for (const Shape& one : given) Spend(one.Weight());
    } else {
      // Another conditional may yet rule the shape out.
      shape.SetUnenforced(conditional.source, WhyNotEnforced(conditional.source));
      pending.push_back(std::move(shape));
    }
  }
  return settled;
}

std::optional<Shapes> SchemaSolver::Apply(const Shape& shape, const Conditional& conditional) {
  // Many dependencies may ask for the same thing. Once it holds, their tests need not split a
  // shape.
  if (conditional.otherwise.IsAlways()) {
    for (const Shape& then : reader_.Read(conditional.then)) {
      if (then.type != shape.type || then.unenforced != nullptr || !then.conditionals.empty())
        continue;
      const std::optional<Shapes> violations = Subtract(shape, then, conditional.source);
      if (violations && violations->empty()) return Shapes{*Intersect(shape, AsTest(then), dfas_)};
    }
  }
  Shapes inside;
  Shapes outside = {shape};
  for (const Shape& test : reader_.Read(conditional.test)) {
    if (AreDisjoint(shape, test)) continue;
    if (test.unenforced != nullptr) {
      Shapes whole = {shape};
      whole[0].SetUnenforced(test.unenforced->keyword, test.unenforced->reason);
      return whole;
    }
    if (!conditional.then.IsNever()) inside.push_back(*Intersect(shape, AsTest(test), dfas_));
    Shapes remaining;
    for (const Shape& part : outside) {
      std::optional<Shapes> rest = Subtract(part, test, conditional.source);
      if (!rest || remaining.size() + rest->size() > kMaxNewShapes || !Spend(0))
        return std::nullopt;
      Append(remaining, *std::move(rest));
    }
    outside = std::move(remaining);
  }
  for (const bool passes : {true, false}) {
    const Condition& consequence = passes ? conditional.then : conditional.otherwise;
    if (consequence.IsAlways()) continue;
    Shapes allowed = reader_.Read(consequence);
    for (Shape& one : allowed) one = AsTest(std::move(one));
    Shapes& part = passes ? inside : outside;
    reader_.Narrow(part, allowed, conditional.source);
    std::erase_if(part, [this](const Shape& one) { return IsImpossible(one); });
  }
  Append(inside, std::move(outside));
  return inside;
}

Shape SchemaSolver::WithForbiddenNames(Shape object, const Shape& other) {
  if (object.names.empty() || open_.contains(object.names) || open_.size() > kMaxProofDepth)
    return object;
  const Shapes& allowed = Solve(object.names);
  for (const auto& [name, property] : other.properties) {
    const auto allows = [text = std::string(name)](const Shape& names) {
      return names.type == ValueType::kString && names.Allows(text);
    };
    if (std::ranges::none_of(allowed, allows)) object.Name(name).value = {Condition::Never()};
  }
  return object;
}

std::optional<Shapes> SchemaSolver::Subtract(const Shape& shape, const Shape& other,
                                             Keyword source) {
  if (AreDisjoint(shape, other)) return Shapes{shape};
  ShapeDifference difference = DifferenceOf(shape, WithForbiddenNames(other, shape), source, dfas_);
  // A value may also meet all the constraints of `other`, but break one of its conditionals.
  for (const Conditional& conditional : other.conditionals) {
    if (!Spend(shape.Weight() + other.Weight())) return std::nullopt;
    Shape plain = AsTest(other);
    plain.conditionals = {{source, conditional.test, conditional.then.Negated(source),
                           conditional.otherwise.Negated(source)}};
    if (std::optional<Shape> way = Intersect(shape, plain, dfas_))
      difference.ways.push_back(*std::move(way));
  }
  Shapes ways;
  for (Shape& way : difference.ways) {
    Spend(way.Weight());
    if (way.Prune() && !IsImpossible(way)) ways.push_back(std::move(way));
  }
  if (ways.empty() && difference.is_partial) return std::nullopt;
  return ways;
}

}  // namespace shardwell::grammar

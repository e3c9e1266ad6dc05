// The normal form of a JSON schema. The values that a schema allows are a union of shapes, each of
// which has one type. A shape describes its items and members only by the subschemas that they must
// fit, which are put into normal form when they are needed, so that a schema may be recursive.
#ifndef SHARDWELL_TEXT_GRAMMAR_SHAPE_H_
#define SHARDWELL_TEXT_GRAMMAR_SHAPE_H_

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/dfa_cache.h"
#include "text/grammar/regex.h"

namespace shardwell::grammar {

enum class ValueType : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

// A keyword of a subschema, for an error to name.
struct Keyword {
  const Json* schema = nullptr;
  std::string_view name;

  auto operator<=>(const Keyword&) const = default;
};

// Why a keyword is not enforced. The reason goes on from the keyword's name.
struct Unenforced {
  Keyword keyword;
  std::string reason;
};

// That a value fits a subschema, or equals a constant, or that it does not.
struct Condition {
  // These hold for every value, and for none.
  static Condition Always();
  static Condition Never();

  // Returns the opposite. `cause` is the keyword that asks for it.
  Condition Negated(Keyword cause) const;
  // Returns whether the subschema is `true` or `{}`, or else is `false`.
  bool IsAlways() const;
  bool IsNever() const;

  auto operator<=>(const Condition&) const = default;

  const Json* json = nullptr;
  bool is_constant = false;
  // It has a schema if the condition is negated.
  Keyword negated_by;
};

// All of these hold. Their order decides that of an object's properties, so they are never sorted
// by their addresses.
using Conditions = std::vector<Condition>;

// Adds those of `more` that `conditions` lacks.
void AddConditions(Conditions& conditions, const Conditions& more);

// A value for which `test` holds must fit `then`, and any other must fit `otherwise`. This is the
// form of `if`, `not`, `dependencies`, and of what `oneOf` says beyond `anyOf`.
struct Conditional {
  Keyword source;
  Condition test;
  Condition then;
  Condition otherwise = Condition::Always();
};

// A member of an object that the schema names.
struct Property {
  Conditions value;
  bool is_required = false;
  // Whether `properties` lists it. Listed properties come first, and each kind comes in `order`.
  bool is_listed = false;
  int64_t order = 0;
};

// What `patternProperties` or `additionalProperties` says about the members that are no Property.
struct MemberRule {
  // The names to which it applies, or null for all.
  DfaPtr names;
  Condition value;
};

// The values of one type that meet all of these constraints.
struct Shape {
  // What the schema says about whether values of this type are meant. For instance, `properties`
  // without `type` allows any string, but asks for an object. The greater of two hints counts.
  enum class Hint : uint8_t { kNone, kAgainst, kFor };
  // For each allowed scalar, its value (a string's characters, or a number's shortest spelling) and
  // how the schema spells it.
  using Values = std::map<std::string, std::string>;

  // Returns a shape for each type, which together allow every value.
  static std::vector<Shape> OfAllTypes();

  // Records the first keyword that the shape does not express.
  void SetUnenforced(Keyword keyword, std::string_view reason);
  // Keeps only the strings or numbers that `dfa` accepts, which comes from `source`.
  void RestrictText(const absl::StatusOr<DfaPtr>& dfa, Keyword source, DfaCache& dfas);
  // Drops the `values` that the other constraints forbid. Returns false if it is plain that no
  // value is left, without looking into items and members.
  bool Prune();

  // Returns whether a scalar with this value, as in Values, fits.
  bool Allows(const std::string& value) const;
  // Returns the conditions for the item at `index`.
  const Conditions& Item(size_t index) const {
    return index < prefix.size() ? prefix[index] : rest;
  }
  // Returns the property `name`. If it is new, it starts with what `member_rules` say about it.
  Property& Name(std::string_view name);
  // Returns whether members are generated that are no Property.
  bool HasOtherMembers() const;
  // Returns a measure of the work of copying the shape.
  int64_t Weight() const;

  ValueType type = ValueType::kNull;
  Hint hint = Hint::kNone;
  std::shared_ptr<const Unenforced> unenforced;
  // These have not been applied yet. SchemaSolver does that last, when all else is known.
  std::vector<Conditional> conditionals;
  // The bounds on the number of characters, items or members. For a number they are of its text.
  int min_size = 0;
  int max_size = kUnbounded;

  // If it is set, only these scalars fit. Nulls and booleans always have it.
  std::shared_ptr<const Values> values;
  // If it is set, it must accept a string's value or a number's text.
  DfaPtr text;
  Keyword text_source;
  // Whether a number is written with neither a fraction nor an exponent.
  bool is_integer = false;

  std::vector<Conditions> prefix;
  Conditions rest;
  // Whether a keyword describes the items after `prefix`.
  bool describes_rest = false;
  // It has a schema if the items must differ.
  Keyword unique_items;

  std::map<std::string_view, Property> properties;
  // This is above the order of every property.
  int64_t next_order = 0;
  std::vector<MemberRule> member_rules;
  // What `propertyNames` says.
  Conditions names;
  // Whether `properties` or `patternProperties` is given. A member is then generated only if some
  // keyword describes it.
  bool lists_members = false;
  Keyword min_size_source;
};

using Shapes = std::vector<Shape>;

// Returns the values that fit both shapes, or nullopt if Shape::Prune finds none.
std::optional<Shape> Intersect(const Shape& a, const Shape& b, DfaCache& dfas);

// Returns `shape` without what it says about which values to generate, as befits a mere test.
Shape AsTest(Shape shape);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SHAPE_H_

// Makes a rule for each set of conditions that some value must meet, starting from the root. Arrays
// and objects wait in a queue, so that a deep schema needs no deep recursion.
#include "text/grammar/schema_grammar.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "text/grammar/list_rules.h"
#include "text/grammar/schema_document.h"
#include "text/grammar/schema_solver.h"

namespace shardwell::grammar {
namespace {

// The most different sets of conditions that the values within one schema may have to meet.
constexpr size_t kMaxValueRules = 50'000;
// `uniqueItems` needs a rule for each subset of the values that an item may have.
constexpr size_t kMaxUniqueValues = 10;
// The most sets of names that the patterns of one object may tell apart.
constexpr size_t kMaxNameGroups = 64;

// Returns the shapes that a schema asks for, as opposed to those that it merely does not forbid.
std::vector<const Shape*> WantedShapes(const Shapes& shapes) {
  std::vector<const Shape*> wanted;
  for (const bool takes_all : {false, true}) {
    for (const Shape& shape : shapes) {
      if (takes_all || shape.hint != Shape::Hint::kAgainst) wanted.push_back(&shape);
    }
    if (!wanted.empty()) break;
  }
  return wanted;
}

std::optional<Lookalike> LookalikeOf(const Shape& shape) {
  if (shape.hint != Shape::Hint::kFor || shape.type == ValueType::kString) return std::nullopt;
  if (shape.type == ValueType::kNull) return Lookalike::kNull;
  if (shape.type == ValueType::kBoolean) return Lookalike::kBoolean;
  if (shape.type == ValueType::kNumber)
    return shape.is_integer && shape.values == nullptr ? Lookalike::kInteger : Lookalike::kNumber;
  return shape.type == ValueType::kArray ? Lookalike::kArray : Lookalike::kObject;
}

// The names to which the same member rules apply.
struct NameGroup {
  DfaPtr names;
  Conditions value;
  bool is_described = false;
};

class SchemaRules {
 public:
  SchemaRules(const SchemaDocument& document, SchemaUse use, GrammarParts& parts)
      : document_(document),
        use_(use),
        grammar_(parts.grammar),
        spelling_(parts.spelling),
        dfas_(parts.dfas),
        solver_(document, parts.dfas) {}

  absl::StatusOr<Symbol> Build() {
    const Conditions root = {{&document_.root()}};
    Symbol rule = use_.level == Level::kArguments ? Arguments(solver_.Solve(root)) : Value(root);
    for (; !containers_.empty() && status_.ok(); containers_.pop_front()) {
      const auto [container_rule, shape] = containers_.front();
      if (shape->type == ValueType::kArray) {
        AddArray(container_rule, *shape);
      } else {
        AddObject(container_rule, *shape, Level::kNested);
      }
    }
    RETURN_IF_ERROR(status_);
    if (grammar_.MatchesAnything(rule)) return rule;
    return Invalid("no ", use_.level == Level::kArguments ? "object" : "value",
                   " fits the schema, because of what it says at ",
                   document_.PathOf(FindContradiction(root)));
  }

 private:
  // Fails if the schema is strict. Otherwise the caller goes on without the keyword.
  void Refuse(Keyword keyword, std::string_view reason) {
    if (!use_.strict || !status_.ok()) return;
    const Json& schema = keyword.schema != nullptr ? *keyword.schema : document_.root();
    status_ = Invalid("at ", document_.PathOf(schema), ", `", keyword.name, "` ", reason);
  }

  void CheckEnforced(const Shape& shape) {
    if (shape.unenforced != nullptr) Refuse(shape.unenforced->keyword, shape.unenforced->reason);
  }

  // Follows required properties that nothing fits, and returns the schema of the last.
  const Json& FindContradiction(Conditions conditions) {
    const Json* schema = &document_.root();
    for (std::set<Conditions> seen; seen.insert(conditions).second;) {
      if (!conditions.empty() && conditions[0].json->is_object()) schema = conditions[0].json;
      for (const Shape* shape : WantedShapes(solver_.Solve(conditions))) {
        for (const auto& [name, property] : shape->properties) {
          const auto rule = values_.find(property.value);
          const bool is_impossible = rule != values_.end() ? !grammar_.MatchesAnything(rule->second)
                                                           : solver_.IsImpossible(property.value);
          if (property.is_required && is_impossible) conditions = property.value;
        }
      }
    }
    return *schema;
  }

  Symbol Value(const Conditions& conditions) {
    if (const auto known = values_.find(conditions); known != values_.end()) return known->second;
    if (values_.size() >= kMaxValueRules)
      status_.Update(
          Invalid("its subschemas combine in more than ", kMaxValueRules, " ways; simplify it"));
    if (!status_.ok()) return grammar_.Rule();
    std::vector<Sequence> alternatives;
    for (const Shape* shape : WantedShapes(solver_.Solve(conditions)))
      alternatives.push_back({RuleOf(*shape)});
    return values_[conditions] = alternatives.size() == 1 ? alternatives[0][0]
                                                          : grammar_.Rule(std::move(alternatives));
  }

  Symbol RuleOf(const Shape& shape) {
    CheckEnforced(shape);
    if (shape.type != ValueType::kArray && shape.type != ValueType::kObject)
      return OrWithoutText(shape, [this](const Shape& one) { return spelling_.Scalar(one); });
    return containers_.emplace_back(grammar_.Rule(), &shape).first;
  }

  // Returns `spell(shape)`. If its automaton is too large, the shape's form is not enforced.
  template <typename Spell>
  auto OrWithoutText(const Shape& shape, Spell spell) -> decltype(spell(shape))::value_type {
    auto spelled = spell(shape);
    if (!spelled.ok()) {
      Refuse(shape.text_source,
             absl::StrCat("cannot be enforced, since ", spelled.status().message()));
      Shape plain = shape;
      plain.text = nullptr;
      spelled = spell(plain);
    }
    status_.Update(spelled.status());
    if (spelled.ok()) return *std::move(spelled);
    return {grammar_.Rule()};
  }

  Symbol Arguments(const Shapes& shapes) {
    // A reader knows an argument's types only from all the places that describe it.
    for (const Shape& shape : shapes) {
      for (const auto& [name, property] : shape.properties) {
        if (spelling_.has_tags()) AddLookalikes(property.value, lookalikes_[name]);
      }
    }
    const Symbol rule = grammar_.Rule();
    for (Shape shape : shapes) {
      if (shape.type != ValueType::kObject) continue;
      CheckEnforced(shape);
      // A tool whose schema says nothing about objects takes no arguments.
      shape.lists_members |= shape.hint != Shape::Hint::kFor;
      AddObject(rule, shape, Level::kArguments);
    }
    return rule;
  }

  void AddLookalikes(const Conditions& conditions, std::set<Lookalike>& lookalikes) {
    for (const Shape& shape : solver_.Solve(conditions)) {
      if (const std::optional<Lookalike> lookalike = LookalikeOf(shape))
        lookalikes.insert(*lookalike);
    }
  }

  // Returns the rule for a member, which starts with `key`.
  Symbol MemberOf(Sequence key, const Conditions& value, Level level,
                  const std::set<Lookalike>& lookalikes) {
    if (level == Level::kNested || !spelling_.has_tags()) {
      key.push_back(Value(value));
      return grammar_.Rule({std::move(key)});
    }
    key.push_back(grammar_.Rule());
    for (const Shape* shape : WantedShapes(solver_.Solve(value))) {
      if (shape->type != ValueType::kString) {
        grammar_.Add(key.back(), spelling_.Tagged(RuleOf(*shape)));
        continue;
      }
      CheckEnforced(*shape);
      const auto spell = [&](const Shape& one) { return spelling_.TaggedString(one, lookalikes); };
      grammar_.Add(key.back(), {OrWithoutText(*shape, spell)});
    }
    return grammar_.Rule({std::move(key)});
  }

  // Returns the rule for a property, which the shapes of an object share. Returns nullopt if the
  // syntax cannot write its name.
  std::optional<Symbol> NamedMember(std::string_view name, const Conditions& value, Level level) {
    const auto [entry, is_new] = members_.try_emplace({name, value, level});
    if (!is_new) return entry->second;
    absl::StatusOr<Sequence> key = spelling_.Key(name, level);
    if (key.ok()) return entry->second = MemberOf(*std::move(key), value, level, lookalikes_[name]);
    Refuse({value.empty() ? nullptr : value[0].json, "properties"}, key.status().message());
    return std::nullopt;
  }

  // Returns the shapes of the strings that an object's names must be.
  Shapes NameShapes(const Shape& object) {
    Shapes shapes = solver_.Solve(object.names);
    std::erase_if(shapes, [](const Shape& shape) { return shape.type != ValueType::kString; });
    for (const Shape& shape : shapes) CheckEnforced(shape);
    return shapes;
  }

  void AddObject(const Symbol& rule, Shape object, Level level) {
    const Shapes name_shapes = NameShapes(object);
    const bool has_others = object.HasOtherMembers();
    // Names that `propertyNames` lists are treated as properties, so that none can be repeated.
    for (const Shape& names : solver_.Solve(object.names)) {
      if (!has_others || names.type != ValueType::kString || names.values == nullptr) continue;
      for (const auto& [name, spelling] : *names.values) object.Name(name);
    }
    std::map<std::pair<bool, int64_t>, Member> in_order;
    for (const auto& [name, property] : object.properties) {
      const auto allows_name = [text = std::string(name)](const Shape& names) {
        return names.Allows(text);
      };
      const std::optional<Symbol> member = std::ranges::any_of(name_shapes, allows_name)
                                               ? NamedMember(name, property.value, level)
                                               : grammar_.Rule();
      if (member) in_order[{!property.is_listed, property.order}] = {*member, property.is_required};
    }
    std::vector<Member> members;
    members.reserve(in_order.size());
    for (const auto& [order, member] : in_order) members.push_back(member);
    std::optional<Symbol> other;
    if (has_others) other = OtherMember(object, name_shapes, level);
    // No grammar keeps such names apart, so `minProperties` counts members as they are written. A
    // keyword that negates `maxProperties` needs the true count.
    if (other && object.min_size > std::ssize(members) + 1 &&
        object.min_size_source.name != "minProperties")
      Refuse(object.min_size_source,
             "cannot be enforced, since a name that the schema does not list could be repeated");
    ListRules{grammar_, spelling_.object(level), rule, object.min_size, object.max_size}.AddMembers(
        members, other);
  }

  // Returns the rule for a member that is none of the object's properties.
  Symbol OtherMember(const Shape& object, const Shapes& name_shapes, Level level) {
    const Symbol rule = grammar_.Rule();
    const absl::StatusOr<std::vector<NameGroup>> groups = GroupOtherNames(object);
    if (!groups.ok()) {
      const Json* value = object.member_rules.empty() ? nullptr : object.member_rules[0].value.json;
      Refuse({value, "additionalProperties"},
             absl::StrCat("cannot be enforced, since ", groups.status().message()));
      return rule;
    }
    std::set<Lookalike> lookalikes;
    for (const MemberRule& member_rule : object.member_rules) {
      if (level == Level::kArguments && spelling_.has_tags())
        AddLookalikes({member_rule.value}, lookalikes);
    }
    for (const NameGroup& group : *groups) {
      if (object.lists_members && !group.is_described) continue;
      for (Shape names : name_shapes) {
        if (names.values != nullptr) continue;
        names.RestrictText(group.names, names.text_source, dfas_);
        CheckEnforced(names);
        Sequence key =
            OrWithoutText(names, [&](const Shape& one) { return spelling_.Key(one, level); });
        grammar_.Add(rule, {MemberOf(std::move(key), group.value, level, lookalikes)});
      }
    }
    return rule;
  }

  absl::StatusOr<std::vector<NameGroup>> GroupOtherNames(const Shape& object) {
    std::vector<std::string_view> named;
    named.reserve(object.properties.size());
    for (const auto& [name, property] : object.properties) named.push_back(name);
    std::vector<NameGroup> groups(1);
    if (!named.empty()) {
      ASSIGN_OR_RETURN(const DfaPtr known, Dfa::OneOf(named));
      ASSIGN_OR_RETURN(groups[0].names, dfas_.Without(nullptr, known));
    }
    for (const MemberRule& rule : object.member_rules) {
      std::vector<NameGroup> split;
      for (NameGroup& group : groups) {
        if (rule.names != nullptr) {
          ASSIGN_OR_RETURN(const DfaPtr outside, dfas_.Without(group.names, rule.names));
          if (!outside->empty()) split.push_back({outside, group.value, group.is_described});
        }
        ASSIGN_OR_RETURN(group.names, dfas_.Both(group.names, rule.names));
        if (rule.value.IsNever() || (group.names != nullptr && group.names->empty())) continue;
        AddConditions(group.value, {rule.value});
        split.push_back({group.names, group.value, /*is_described=*/true});
      }
      if (split.size() > kMaxNameGroups) return Invalid("too many of the names' patterns overlap");
      groups = std::move(split);
    }
    return groups;
  }

  void AddArray(const Symbol& rule, const Shape& array) {
    ListRules list{grammar_, spelling_.array(), rule, array.min_size, array.max_size};
    // A tuple gets no further items, unless the schema describes or needs them.
    const auto prefix_size = static_cast<int>(array.prefix.size());
    if (prefix_size > 0 && !array.describes_rest)
      list.max_size = std::min(array.max_size, std::max(prefix_size, array.min_size));
    if (array.unique_items.schema != nullptr && list.max_size > 1) {
      if (const auto values = FewValues(array)) return list.AddUniqueItems(*values);
      Refuse(array.unique_items,
             absl::StrCat("cannot be enforced unless the items come from a list of at most ",
                          kMaxUniqueValues, " values; leave it out"));
    }
    std::vector<Symbol> prefix;
    prefix.reserve(array.prefix.size());
    for (const Conditions& item : array.prefix) prefix.push_back(Value(item));
    list.AddItems(prefix, list.max_size > prefix_size ? Value(array.rest) : grammar_.Rule());
  }

  // Returns a rule for each value that the array's items may have, if they come from a short list.
  std::optional<std::vector<Symbol>> FewValues(const Shape& array) {
    if (!array.prefix.empty()) return std::nullopt;
    std::set<std::pair<ValueType, std::string>> seen;
    std::vector<Symbol> rules;
    for (const Shape* shape : WantedShapes(solver_.Solve(array.rest))) {
      if (shape->values == nullptr) return std::nullopt;
      for (const auto& value : *shape->values) {
        if (!seen.emplace(shape->type, value.first).second) continue;
        if (seen.size() > kMaxUniqueValues) return std::nullopt;
        Shape one = *shape;
        one.values = std::make_shared<const Shape::Values>(Shape::Values{value});
        rules.push_back(RuleOf(one));
      }
    }
    return rules;
  }

  const SchemaDocument& document_;
  const SchemaUse use_;
  EbnfBuilder& grammar_;
  ValueSpelling& spelling_;
  DfaCache& dfas_;
  SchemaSolver solver_;
  std::map<Conditions, Symbol> values_;
  std::map<std::tuple<std::string_view, Conditions, Level>, std::optional<Symbol>> members_;
  // The arrays and objects whose rules are still empty.
  std::deque<std::pair<Symbol, const Shape*>> containers_;
  std::map<std::string_view, std::set<Lookalike>> lookalikes_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Symbol> AddSchemaRules(std::string_view schema, SchemaUse use, GrammarParts& parts) {
  ASSIGN_OR_RETURN(const std::unique_ptr<SchemaDocument> document, SchemaDocument::Parse(schema));
  absl::StatusOr<Symbol> rule = SchemaRules(*document, use, parts).Build();
  if (rule.ok() || use.strict) return rule;
  return AddSchemaRules(R"({"type": "object"})", {use.level, /*strict=*/true}, parts);
}

}  // namespace shardwell::grammar

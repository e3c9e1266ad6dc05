// Finds the shapes of the values that meet several conditions at once.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_SOLVER_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_SOLVER_H_

#include <map>
#include <optional>
#include <set>

#include "text/grammar/dfa_cache.h"
#include "text/grammar/schema_document.h"
#include "text/grammar/schema_reader.h"
#include "text/grammar/shape.h"

namespace shardwell::grammar {

// Solving never fails: a shape says which keyword it does not enforce. Apart from that keyword,
// every value of a shape meets the conditions. Where a value must not fit some subschema, the
// shapes may lack a few values that do meet them, as docs/structured-output.md says.
class SchemaSolver {
 public:
  SchemaSolver(const SchemaDocument& document, DfaCache& dfas)
      : document_(document), dfas_(dfas), reader_(document, dfas) {}

  // Returns shapes that have no conditionals. They live as long as the solver.
  const Shapes& Solve(const Conditions& conditions);
  // Returns true only if no value meets `conditions`.
  bool IsImpossible(const Conditions& conditions);
  bool Spend(int64_t work) { return reader_.Spend(work); }

 private:
  bool IsImpossible(const Shape& shape);
  // Returns whether the two shapes are known to have no value in common.
  bool AreDisjoint(const Shape& a, const Shape& b);
  // Replaces each shape that has conditionals with shapes that have none.
  Shapes Settle(const Shapes& given);
  // These return the values of `shape` that obey `conditional`, or that `other` lacks. They return
  // nullopt if those cannot be expressed, or would take too many shapes.
  std::optional<Shapes> Apply(const Shape& shape, const Conditional& conditional);
  std::optional<Shapes> Subtract(const Shape& shape, const Shape& other, Keyword source);

  // Returns `object` with a property that nothing fits for each name of `other` that its
  // `propertyNames` forbids.
  Shape WithForbiddenNames(Shape object, const Shape& other);

  const SchemaDocument& document_;
  DfaCache& dfas_;
  SchemaReader reader_;
  std::map<Conditions, Shapes> solutions_;
  std::map<Conditions, bool> impossible_;
  // The conditions that are being solved, and how deeply IsImpossible is nested.
  std::set<Conditions> open_;
  int depth_ = 0;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_SOLVER_H_

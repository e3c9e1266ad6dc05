// Lists the ways in which a value of one shape can fail to fit another.
#ifndef SHARDWELL_TEXT_GRAMMAR_SHAPE_DIFFERENCE_H_
#define SHARDWELL_TEXT_GRAMMAR_SHAPE_DIFFERENCE_H_

#include "text/grammar/dfa_cache.h"
#include "text/grammar/shape.h"

namespace shardwell::grammar {

struct ShapeDifference {
  // A shape for each way. They may overlap, and some may have no values.
  Shapes ways;
  // Whether there is some further way, which shapes cannot express.
  bool is_partial = false;
};

// Returns the values of `shape` that break a constraint of `other`, which has the same type, apart
// from its conditionals. `source` is the keyword that asks for this.
ShapeDifference DifferenceOf(const Shape& shape, const Shape& other, Keyword source,
                             DfaCache& dfas);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SHAPE_DIFFERENCE_H_

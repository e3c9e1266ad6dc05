// Reads the keywords of one subschema that name its types, or constrain the values of one type.
#ifndef SHARDWELL_TEXT_GRAMMAR_TYPE_KEYWORDS_H_
#define SHARDWELL_TEXT_GRAMMAR_TYPE_KEYWORDS_H_

#include <optional>
#include <span>

#include "base/json_fwd.h"
#include "text/grammar/dfa_cache.h"
#include "text/grammar/shape.h"

namespace shardwell::grammar {

// Returns the shapes that those keywords allow. `schema` must be an object.
Shapes ReadTypeKeywords(const Json& schema, DfaCache& dfas);

// Applies `unevaluatedItems` and `unevaluatedProperties` to a shape that has all other keywords.
void ReadUnevaluatedKeywords(const Json& schema, Shape& shape, DfaCache& dfas);

// Returns the shapes that allow just these values, or nullopt if one is a number that is not
// finite.
std::optional<Shapes> ShapesOfConstants(std::span<const Json> constants);

// Returns whether `value` is an object or a boolean.
bool IsSchema(const Json& value);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_TYPE_KEYWORDS_H_

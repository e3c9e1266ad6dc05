// Builds the rules for the texts whose values fit a JSON schema.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_GRAMMAR_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "text/grammar/dfa_cache.h"
#include "text/grammar/ebnf_builder.h"
#include "text/grammar/value_spelling.h"

namespace shardwell::grammar {

// What the schemas of one grammar share.
struct GrammarParts {
  GrammarParts(ToolFormat::Syntax syntax, NamedAutomata& automata)
      : grammar(automata), spelling(syntax, grammar, dfas) {}

  DfaCache dfas;
  EbnfBuilder grammar;
  ValueSpelling spelling;
};

struct SchemaUse {
  // Whether the schema describes a call's arguments, or else any value.
  Level level = Level::kNested;
  // Whether a keyword that cannot be enforced is an error. Otherwise that keyword is passed over,
  // and a schema that nothing fits allows any object.
  bool strict = true;
};

// Adds the rules for `schema` to `parts`, and returns the first. An error
// about a keyword says where in the schema it is.
absl::StatusOr<Symbol> AddSchemaRules(std::string_view schema, SchemaUse use, GrammarParts& parts);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_GRAMMAR_H_

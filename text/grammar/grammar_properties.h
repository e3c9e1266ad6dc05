// Properties that the readers of schemas, patterns and users' grammars must have for every input.
// The unit tests check them on random inputs, and the fuzzer on coverage-guided ones. A violation
// fails a CHECK.
#ifndef SHARDWELL_TEXT_GRAMMAR_GRAMMAR_PROPERTIES_H_
#define SHARDWELL_TEXT_GRAMMAR_GRAMMAR_PROPERTIES_H_

#include <span>
#include <string_view>

namespace shardwell {

// Reads `input` as a regular expression after an `r`, as a user's grammar after a `g`, and
// otherwise as a JSON schema. Checks that it gives a clean error, or rules whose automata have no
// dead end, and that any JSON object serves as the schema of a tool that is not strict. Returns
// whether it was accepted.
bool CheckGrammarInput(std::string_view input);

// Returns valid inputs, from which mutations start.
std::span<const std::string_view> SampleGrammarInputs();

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_GRAMMAR_PROPERTIES_H_

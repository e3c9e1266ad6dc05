// The values of a JSON schema's `format` that are enforced, as patterns.
#ifndef SHARDWELL_TEXT_GRAMMAR_STRING_FORMATS_H_
#define SHARDWELL_TEXT_GRAMMAR_STRING_FORMATS_H_

#include <optional>
#include <string>
#include <string_view>

namespace shardwell::grammar {

// Returns the pattern for the strings of a format. Returns nullopt for any other name, which is
// only an annotation.
std::optional<std::string> FormatPattern(std::string_view format);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_STRING_FORMATS_H_

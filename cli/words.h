// Reads words as people type them on a command line: counts, truth values and misspelt names.
#ifndef SHARDWELL_CLI_WORDS_H_
#define SHARDWELL_CLI_WORDS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace shardwell {

// Parses a whole number such as 4096, 32_768 or 25.6k. As in vLLM, 32k is 32,000 and 32K is 32,768.
std::optional<uint64_t> ParseCount(std::string_view text);

// Parses true, yes, on, false, no or off, in any case. These are YAML 1.1's booleans.
std::optional<bool> ParseTruth(std::string_view text);

// Returns the first of the `known` names that is the fewest edits from `name`, unless even that one
// is too different to have been meant.
std::optional<std::string> NearestSpelling(std::string_view name,
                                           std::span<const std::string> known);

// Returns the end of a message about an unknown name, given the result of NearestSpelling.
std::string SuggestSpelling(const std::optional<std::string>& nearest);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_WORDS_H_

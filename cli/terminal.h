// Prints text that came from a model, a server or a store. A terminal gets it with its control
// characters escaped, and a pipe or a file gets it exactly.
#ifndef SHARDWELL_CLI_TERMINAL_H_
#define SHARDWELL_CLI_TERMINAL_H_

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "base/json_fwd.h"

namespace shardwell {

bool StdoutIsTerminal();

// Returns a model's text as stdout should get it. A terminal gets its line feeds and tabs, and none
// of its carriage returns.
std::string ModelTextForStdout(std::string_view text);

// Prints `line` and a line break to stdout.
void PrintLine(std::string_view line);

// Prints one formatted line to stdout. `format` has no line break.
template <typename... Args>
void PrintLineF(const absl::FormatSpec<Args...>& format, const Args&... args) {
  PrintLine(absl::StrFormat(format, args...));
}

// Returns `value` as one line of JSON, with its line break, that is safe to show anywhere.
std::string JsonLine(const Json& value);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_TERMINAL_H_

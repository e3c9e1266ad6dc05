#include "cli/terminal.h"

#include <unistd.h>

#include "absl/strings/str_replace.h"
#include "base/escape.h"
#include "base/json.h"

namespace shardwell {

bool StdoutIsTerminal() {
  static const bool kIsTerminal = isatty(STDOUT_FILENO) != 0;
  return kIsTerminal;
}

std::string ModelTextForStdout(std::string_view text) {
  if (!StdoutIsTerminal()) return std::string(text);
  return EscapeControlCharacters(absl::StrReplaceAll(text, {{"\r", ""}}), /*kept=*/"\n\t");
}

void PrintLine(std::string_view line) {
  absl::PrintF("%s\n", StdoutIsTerminal() ? EscapeControlCharacters(line) : std::string(line));
}

std::string JsonLine(const Json& value) { return EscapeControlCharacters(DumpJson(value)) + "\n"; }

}  // namespace shardwell

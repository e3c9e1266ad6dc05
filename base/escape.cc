#include "base/escape.h"

#include <cstdint>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/utf8.h"

namespace shardwell {

std::string EscapeControlCharacters(std::string_view bytes, std::string_view kept) {
  if (!IsValidUtf8(bytes)) return EscapeControlCharacters(ToValidUtf8(bytes), kept);
  std::string out;
  out.reserve(bytes.size());
  for (; !bytes.empty(); bytes.remove_prefix(CharacterBytes(bytes[0]))) {
    const std::string_view character = bytes.substr(0, CharacterBytes(bytes[0]));
    const char32_t c = FirstCodePoint(character);
    if (!IsControlCharacter(c) || absl::StrContains(kept, character)) {
      out += character;
    } else if (c == '\n') {
      out += "\\n";
    } else {
      absl::StrAppendFormat(&out, "\\u%04x", static_cast<uint32_t>(c));
    }
  }
  return out;
}

}  // namespace shardwell

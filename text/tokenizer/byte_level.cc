// Converts to and from the byte-level alphabet, with tables that are built at compile time.
#include "text/tokenizer/byte_level.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/utf8.h"

namespace shardwell {
namespace {

// Printable Latin-1 bytes stand for themselves; the other 68 take U+0100 and up, in order.
struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t next = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : next++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters{};
  // The byte for each code point, or -1 if the code point is not in the alphabet.
  std::array<int, 256 + 68> bytes{};
};

constexpr Alphabet kAlphabet;

// Every other character of the alphabet takes two bytes.
bool StaysOneByte(char byte) { return kAlphabet.characters[static_cast<uint8_t>(byte)] < 0x80; }

}  // namespace

void AppendByteLevel(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    if (StaysOneByte(byte)) {
      out += byte;
    } else {
      AppendUtf8(kAlphabet.characters[static_cast<uint8_t>(byte)], out);
    }
  }
}

size_t ByteLevelSize(std::string_view bytes) {
  return 2 * bytes.size() - std::ranges::count_if(bytes, StaysOneByte);
}

std::string FromByteLevel(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size(); at += CharacterBytes(token[at])) {
    const char32_t character = FirstCodePoint(token.substr(at));
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0) {
      return std::string(token);
    }
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

}  // namespace shardwell

// Validates, encodes, decodes and repairs UTF-8. A character here is one code point.
#ifndef SHARDWELL_BASE_UTF8_H_
#define SHARDWELL_BASE_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace shardwell {

// Returns the length in bytes of the character that starts with `lead`, in valid UTF-8.
constexpr size_t CharacterBytes(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return 1 + (byte >= 0xC0 ? 1 : 0) + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0);
}

constexpr bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// Returns `text` without the byte order mark that an editor may put at the start of a file.
constexpr std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

bool IsValidUtf8(std::string_view text);
size_t CountCharacters(std::string_view valid_text);
void AppendUtf8(char32_t code_point, std::string& out);

// These return the first and last code points of `text`, which must be valid and not empty.
char32_t FirstCodePoint(std::string_view text);
char32_t LastCodePoint(std::string_view text);

// Turns a stream of bytes into valid UTF-8. As in Python and Rust, each stray byte, and each
// maximal prefix of a character that is not completed, becomes one U+FFFD. The result does not
// depend on how the stream is split.
class Utf8Stream {
 public:
  // Returns the text that `bytes` complete. An unfinished character is held for the next call.
  std::string Append(std::string_view bytes);

  // Returns U+FFFD if the stream ends inside a character, or else an empty string.
  std::string Finish();

 private:
  std::string pending_;
};

// Returns `bytes` with invalid sequences replaced, as Utf8Stream does.
std::string ToValidUtf8(std::string_view bytes);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_UTF8_H_

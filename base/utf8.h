#ifndef SHARDWELL_BASE_UTF8_H_
#define SHARDWELL_BASE_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace shardwell {

// The bytes in the character that starts with `lead`, in valid UTF-8.
constexpr size_t CharacterBytes(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return 1 + (byte >= 0xC0 ? 1 : 0) + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0);
}

constexpr bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

bool IsValidUtf8(std::string_view text);
size_t CountCharacters(std::string_view valid_text);
void AppendUtf8(char32_t code_point, std::string& out);

// The first and last code points of valid text that is not empty.
char32_t FirstCodePoint(std::string_view text);
char32_t LastCodePoint(std::string_view text);

// Turns a stream of bytes into valid UTF-8. Each longest run that starts a character and cannot end
// it becomes one U+FFFD, as in Python and Rust, however the stream is cut.
class Utf8Stream {
 public:
  // The text that `bytes` complete. An unfinished character waits for the next call.
  std::string Append(std::string_view bytes);

  // U+FFFD if the stream ends inside a character, or else nothing.
  std::string Finish();

 private:
  std::string pending_;
};

// All of `bytes` through a Utf8Stream.
std::string ToValidUtf8(std::string_view bytes);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_UTF8_H_

// GPT-2's byte-level alphabet, which writes each byte as one printable character.
#ifndef SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_
#define SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace shardwell {

// Appends `bytes` spelled in the alphabet, as UTF-8.
void AppendByteLevel(std::string_view bytes, std::string& out);
// Returns the size of what AppendByteLevel appends.
size_t ByteLevelSize(std::string_view bytes);

// Returns the bytes that `token` spells. A token with any character outside the alphabet is
// returned unchanged.
std::string FromByteLevel(std::string_view token);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_

// GPT-2's alphabet, which writes each byte as one printable character.
#ifndef SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_
#define SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_

#include <string>
#include <string_view>

namespace shardwell {

std::string ToByteLevel(std::string_view bytes);

// A token with any character from outside the alphabet stands for itself.
std::string FromByteLevel(std::string_view token);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_BYTE_LEVEL_H_

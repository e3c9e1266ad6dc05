// What must hold of any input to the parsers here. The tests try random inputs, and the fuzzers
// guided ones. A breach is a failed CHECK.
#ifndef SHARDWELL_TEXT_PROPERTIES_H_
#define SHARDWELL_TEXT_PROPERTIES_H_

#include <span>
#include <string_view>

namespace shardwell {

// Each returns whether the input was good enough to be used.
bool CheckTemplate(std::string_view source);
bool CheckTokenizerFile(std::string_view json);
// Whether any format found a call in it.
bool CheckAnswer(std::string_view bytes);
// Encodes it with a byte-level tokenizer, which must lose nothing.
void CheckRoundTrip(std::string_view bytes);

// Good inputs, to start from.
std::span<const std::string_view> SampleTemplates();
std::span<const std::string_view> SampleTokenizerFiles();
std::span<const std::string_view> SampleAnswers();

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_PROPERTIES_H_

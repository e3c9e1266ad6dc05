// Properties that templates and tokenizers must have for every input. The unit tests check them on
// random inputs, and the fuzzers on coverage-guided ones. A violation fails a CHECK.
#ifndef SHARDWELL_TEXT_PROPERTIES_H_
#define SHARDWELL_TEXT_PROPERTIES_H_

#include <span>
#include <string_view>

namespace shardwell {

// Checks that a template gives valid UTF-8 of bounded size, or a clean error. Returns whether it
// rendered.
bool CheckTemplate(std::string_view source);
// Checks that a tokenizer.json is refused or decodes to valid UTF-8. Returns whether it loaded and
// encoded a sample text.
bool CheckTokenizerFile(std::string_view json);
// Checks that a byte-level tokenizer refuses invalid UTF-8, and decodes other text unchanged.
void CheckRoundTrip(std::string_view bytes);

// These return valid inputs, from which mutations start.
std::span<const std::string_view> SampleTemplates();
std::span<const std::string_view> SampleTokenizerFiles();

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_PROPERTIES_H_

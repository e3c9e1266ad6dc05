// The libFuzzer target for schemas, patterns and grammars. Run it with tools/fuzz.
#include "base/testing/garble.h"
#include "text/grammar/grammar_properties.h"

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return shardwell::MutateOrRestart(shardwell::SampleGrammarInputs(), data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  shardwell::CheckGrammarInput(input);
  return 0;
}

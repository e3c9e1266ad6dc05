// A libFuzzer target for tools/fuzz, which gives mutated safetensors headers to CheckHeader.
#include "base/testing/garble.h"
#include "checkpoint/safetensors_properties.h"

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return shardwell::MutateOrRestart(shardwell::SampleHeaders(), data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  shardwell::CheckHeader(input);
  return 0;
}

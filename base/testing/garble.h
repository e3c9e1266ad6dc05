// Makes inputs that are nearly valid, for property tests and fuzzers.
#ifndef SHARDWELL_BASE_TESTING_GARBLE_H_
#define SHARDWELL_BASE_TESTING_GARBLE_H_

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>

// This is libFuzzer's default mutator.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace shardwell {

// Returns one of `samples` with up to three random edits. Each changes a byte, or replaces a short
// range with a piece of a sample. No sample may be empty.
inline std::string Garbled(std::span<const std::string_view> samples, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string text(samples[random() % samples.size()]);
  for (uint64_t edits = random() % 4; edits > 0 && !text.empty(); --edits) {
    const std::string_view other = samples[random() % samples.size()];
    const size_t at = random() % text.size();
    if (random() % 4 == 0) {
      text[at] = static_cast<char>(random());
    } else {
      const size_t dropped = random() % 2 == 0 ? 0 : random() % 12;
      const size_t from = random() % other.size();
      text.replace(at, dropped, other.substr(from, random() % 12));
    }
  }
  return text;
}

// Implements LLVMFuzzerCustomMutator. It uses libFuzzer's mutator, except that one call in 16
// starts again from a garbled sample.
inline size_t MutateOrRestart(std::span<const std::string_view> samples, uint8_t* data, size_t size,
                              size_t max_size, unsigned seed) {
  if (seed % 16 != 0) return LLVMFuzzerMutate(data, size, max_size);
  return Garbled(samples, seed).copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TESTING_GARBLE_H_

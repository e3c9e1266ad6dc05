// Near misses of good inputs, for property tests and fuzzers.
#ifndef SHARDWELL_BASE_TESTING_GARBLE_H_
#define SHARDWELL_BASE_TESTING_GARBLE_H_

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>

// libFuzzer's own.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace shardwell {

// One of `samples`, with a few stretches dropped, replaced by another sample's, or changed.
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

// The body of an LLVMFuzzerCustomMutator that now and then starts again from `samples`.
inline size_t MutateOrRestart(std::span<const std::string_view> samples, uint8_t* data, size_t size,
                              size_t max_size, unsigned seed) {
  if (seed % 16 != 0) return LLVMFuzzerMutate(data, size, max_size);
  return Garbled(samples, seed).copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TESTING_GARBLE_H_

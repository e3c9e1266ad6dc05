// A counter-based generator of random bits, which needs no state.
#ifndef SHARDWELL_BASE_MIX_H_
#define SHARDWELL_BASE_MIX_H_

#include <cstdint>

namespace shardwell {

// Returns output number `counter` of the SplitMix64 generator seeded with `key`. Seeded tokens and
// dummy weights depend on it, so it must never change.
constexpr uint64_t Mix(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_MIX_H_

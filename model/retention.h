// How long a layer needs what it has cached, which decides how its pages are shared and freed.
#ifndef SHARDWELL_MODEL_RETENTION_H_
#define SHARDWELL_MODEL_RETENTION_H_

#include <cstdint>

namespace shardwell {

enum class Retention : uint8_t {
  // A sequence keeps the pages of all its tokens, and a prefix hit needs all of them.
  kWholePrefix,
  // A sequence keeps only the pages that its sliding window still covers, and a prefix hit needs
  // only those of the window at its end.
  kLastWindow,
};

// The pool that every model has. Its retention is kWholePrefix, and its pages are the nodes of the
// radix cache. A pool is one numbering of pages: the scheduler allocates the numbers, and each rank
// holds the bytes.
inline constexpr int kPrefixPool = 0;

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_RETENTION_H_

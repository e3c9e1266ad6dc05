// How long a layer needs what it has cached, which decides how its pages are shared and freed.
#ifndef SHARDWELL_MODEL_RETENTION_H_
#define SHARDWELL_MODEL_RETENTION_H_

#include <cstdint>

namespace shardwell {

// rank::Pool::Retention in proto/rank.proto has the same values.
enum class Retention : uint8_t {
  // A sequence keeps the pages of all its tokens, and a prefix hit needs all of them.
  kWholePrefix,
  // A sequence keeps only the pages that its sliding window still covers, and a prefix hit needs
  // only those of the window at its end.
  kLastWindow,
  // A page holds the state of the recurrent layers after some number of tokens. A running sequence
  // has one, which every step changes in place. A snapshot is a copy of it at the end of a block,
  // and a prefix hit needs the snapshot at its own end.
  kSnapshot,
};

// Returns whether a page holds a run of tokens, so that a sequence has a table of such pages.
constexpr bool IsPaged(Retention retention) { return retention != Retention::kSnapshot; }

// A pool of states holds at least the state of one running sequence, and one snapshot.
inline constexpr int kMinStates = 2;

// No more sequences run than a pool has this many states for, unless that is none. Each holds its
// running state and its latest snapshot, and leaves one for the snapshots that later requests hit.
inline constexpr int kStatesPerSequence = 3;

// The most snapshots that one sequence takes in one step.
inline constexpr int kMaxRowSnapshots = 8;

// The pool that every model has. Its retention is kWholePrefix, and its pages are the nodes of the
// radix cache. A pool is one numbering of pages: the scheduler allocates the numbers, and each rank
// holds the bytes.
inline constexpr int kPrefixPool = 0;

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_RETENTION_H_

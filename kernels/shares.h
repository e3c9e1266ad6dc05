// How a dimension of a matrix is divided among the tensor-parallel ranks of a group.
#ifndef SHARDWELL_KERNELS_SHARES_H_
#define SHARDWELL_KERNELS_SHARES_H_

#include "base/types.h"

namespace shardwell {

// Gives each rank a consecutive share of `units` units, such as attention heads, that are each
// `width` columns wide. The first `units % ranks` shares are longer by one unit.
struct Shares {
  int units = 0;
  int ranks = 1;
  int width = 1;

  // Returns the columns of one rank.
  constexpr Range Of(int rank) const { return {Start(rank), Start(rank + 1)}; }
  constexpr int Start(int rank) const {
    const int longer = units % ranks;
    return width * (rank * (units / ranks) + (rank < longer ? rank : longer));
  }
  // These return the number of columns in the largest share, and in all shares together.
  constexpr int widest() const { return Start(1); }
  constexpr int total() const { return units * width; }
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_SHARES_H_

// A compact list of the logprobs at consecutive positions.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_LOGPROB_LIST_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_LOGPROB_LIST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"
#include "proto/step.pb.h"

namespace shardwell {

// It takes 8 bytes for each position, and 8 for each of a position's likeliest tokens.
class LogprobList {
 public:
  struct TopToken {
    TokenId token;
    float logprob;
  };

  // Makes room for `positions` positions in all, each with `top` likeliest tokens.
  void Reserve(size_t positions, size_t top) {
    positions_.reserve(positions);
    top_.reserve(positions * top);
  }

  void Append(const rank::Logprobs& logprobs) {
    for (int i = 0; i < std::min(logprobs.top_tokens_size(), logprobs.top_values_size()); ++i) {
      top_.push_back({logprobs.top_tokens(i), logprobs.top_values(i)});
    }
    positions_.push_back({logprobs.chosen(), static_cast<uint32_t>(top_.size())});
  }

  void Append(const LogprobList& later) {
    for (const Position& position : later.positions_) {
      positions_.push_back(
          {position.chosen, static_cast<uint32_t>(top_.size() + position.top_end)});
    }
    top_.insert(top_.end(), later.top_.begin(), later.top_.end());
  }

  // Returns the number of logprobs over all positions.
  size_t entries() const { return positions_.size() + top_.size(); }
  // Returns the number of positions.
  size_t size() const { return positions_.size(); }
  // Returns the logprob of the token that stands at `position`.
  float chosen(size_t position) const { return positions_[position].chosen; }
  // Returns the likeliest tokens at `position`, in order.
  std::span<const TopToken> top(size_t position) const {
    const uint32_t begin = position > 0 ? positions_[position - 1].top_end : 0;
    return std::span(top_).subspan(begin, positions_[position].top_end - begin);
  }

 private:
  struct Position {
    float chosen;
    // The index in top_ at which the position's likeliest tokens end.
    uint32_t top_end;
  };

  std::vector<Position> positions_;
  std::vector<TopToken> top_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_LOGPROB_LIST_H_

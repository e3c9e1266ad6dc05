#ifndef SHARDWELL_TEXT_ANSWER_STOP_MATCHER_H_
#define SHARDWELL_TEXT_ANSWER_STOP_MATCHER_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardwell {

// Cuts a stream of text at the first stop string to end in it (of two that end together, the
// longer), holding back whatever might be the start of one. Linear in the text.
class StopMatcher {
 public:
  // No stop may be empty. With valid UTF-8 stops and pieces, every result is valid UTF-8.
  explicit StopMatcher(std::span<const std::string> stops);

  // The text that is now known not to be part of a stop. Stops that end in this piece are passed
  // over unless `armed`. Must not be called after a match.
  std::string Add(std::string_view piece, bool armed = true);

  // What was held back, for when the stream ends without a match.
  std::string Finish() { return std::exchange(held_, {}); }

  // The stop that matched; empty until one does.
  const std::string& matched() const { return matched_; }

 private:
  // Knuth-Morris-Pratt.
  struct Stop {
    std::string text;
    std::vector<size_t> fallback;  // By length matched: the next shorter prefix that also matches.

    size_t Advance(size_t from, char byte) const;
  };

  std::shared_ptr<const std::vector<Stop>> stops_;  // Its copies share them.
  std::vector<size_t> lengths_;  // Of each stop's prefix that the stream ends with.
  std::string held_;
  std::string matched_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_STOP_MATCHER_H_

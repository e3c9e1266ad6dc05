// Finds a request's stop strings in streamed text.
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

// Cuts a stream of text before the first stop string that ends in it. If two end at the same byte,
// the longer one counts. Text that may be the start of a stop string is held back. The time is
// linear in the text. Not thread-safe, but copies are independent.
class StopMatcher {
 public:
  // No stop string may be empty. If the stop strings and the pieces are valid UTF-8, so is every
  // result.
  explicit StopMatcher(std::span<const std::string> stops);

  // Takes the next piece, and returns the text that is now known not to be part of a stop string.
  // Stop strings that end in this piece are ignored unless `armed`. Must not be called after a
  // match.
  std::string Add(std::string_view piece, bool armed = true);

  // Returns the text that was held back. Call it when the stream ends without a match.
  std::string Finish() { return std::exchange(held_, {}); }

  // Returns the stop string that matched, which is empty until one does.
  const std::string& matched() const { return matched_; }

 private:
  // A stop string with its Knuth-Morris-Pratt table.
  struct Stop {
    std::string text;
    // fallback[n] is the length of the longest proper prefix of the first n bytes that is also
    // their suffix.
    std::vector<size_t> fallback;

    // Returns how many bytes of `text` match after `byte`, if `from` matched before it.
    size_t Advance(size_t from, char byte) const;
  };

  // Copies of the matcher share the tables.
  std::shared_ptr<const std::vector<Stop>> stops_;
  // For each stop string, the length of its longest prefix that the stream ends with.
  std::vector<size_t> prefix_lengths_;
  std::string held_;
  std::string matched_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_STOP_MATCHER_H_

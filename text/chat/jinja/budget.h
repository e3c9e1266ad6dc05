// What one rendering may spend, and how it fails. Errors are thrown within this directory, since
// nearly every operation can fail, and are caught in template.cc.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_
#define SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace shardwell::jinja {

// Of nested syntax, of nested values, and of macros that call macros.
inline constexpr int kMaxDepth = 128;
// A step is a node of the template, an element of a list, or kBytesPerStep of text.
inline constexpr int64_t kMaxSteps = 30'000'000;
inline constexpr size_t kBytesPerStep = 64;
inline constexpr size_t kMaxTextBytes = 32 << 20;
inline constexpr size_t kMaxLiveBytes = 256 << 20;

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
  int line = 0;  // 0 until it is known.
};

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

// Limits its thread's work for as long as it lives. Without one, nothing is counted.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  ~Budget();
};

void Spend(size_t steps = 1);
// For reading or writing a text of this size, which must be within its limit.
void SpendOnText(size_t bytes);

// Counts memory that a value holds. It must end under the budget that it began under.
class Charge {
 public:
  explicit Charge(size_t bytes);
  Charge(const Charge&) = delete;
  ~Charge();

 private:
  size_t bytes_ = 0;
};

// One level of a recursion.
class Level {
 public:
  Level(int& depth, int limit) : depth_(depth) {
    if (depth_ == limit) Fail("nesting is deeper than ", limit, " levels");
    ++depth_;
  }
  Level(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_

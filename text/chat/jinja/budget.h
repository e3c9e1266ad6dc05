// The limits on the time and memory of one rendering, and the exception that reports any template
// error. Code in this directory throws, since nearly every operation can fail, and template.cc
// catches.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_
#define SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace shardwell::jinja {

// The deepest allowed nesting of syntax, of values, and of macro calls.
inline constexpr int kMaxDepth = 128;
// The most work that one rendering may do. Here a step is a unit of work: one node of the template,
// one element of a list, or kBytesPerStep bytes of text.
inline constexpr int64_t kMaxSteps = 30'000'000;
inline constexpr size_t kBytesPerStep = 64;
// The size of the longest string, including the output.
inline constexpr size_t kMaxTextBytes = 32 << 20;
// The most memory that a rendering's values may hold at once.
inline constexpr size_t kMaxLiveBytes = 256 << 20;

// An error in parsing or rendering a template.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
  // The template's line, or 0 until a caller that knows it fills it in.
  int line = 0;
};

// Throws an Error whose message is the concatenation of `parts`.
template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

// Enforces kMaxSteps and kMaxLiveBytes on the current thread for as long as it lives. Without a
// Budget, nothing is counted. Budgets must not be nested.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  ~Budget();
};

// Counts work against the thread's budget, and throws if that is exceeded.
void SpendSteps(size_t steps = 1);
// Counts the work of reading or writing a string of this size. Also throws if the size exceeds
// kMaxTextBytes.
void SpendOnText(size_t bytes);

// Counts `bytes` of memory against the thread's budget for as long as it lives. One that is created
// under a Budget must be destroyed before that Budget.
class MemoryCharge {
 public:
  explicit MemoryCharge(size_t bytes);
  MemoryCharge(const MemoryCharge&) = delete;
  ~MemoryCharge();

 private:
  size_t bytes_ = 0;
};

// Increments `depth` for as long as it lives. Throws if that would exceed `limit`.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit) : depth_(depth) {
    if (depth_ == limit) Fail("nesting is deeper than ", limit, " levels");
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_BUDGET_H_

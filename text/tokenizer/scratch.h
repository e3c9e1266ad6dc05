// Counts the memory that encoding one text holds, and asks for it before it is allocated.
#ifndef SHARDWELL_TEXT_TOKENIZER_SCRATCH_H_
#define SHARDWELL_TEXT_TOKENIZER_SCRATCH_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace shardwell {

// The total of the memory that one call of Tokenizer::Encode holds. It is not thread-safe.
class ScratchMeter {
 public:
  // `reserve` is EncodeOptions::reserve_memory, and may be null.
  explicit ScratchMeter(std::function<absl::Status(size_t)> reserve = nullptr)
      : reserve_(std::move(reserve)) {}

 private:
  friend class ScratchCharge;

  const std::function<absl::Status(size_t)> reserve_;
  size_t held_ = 0;
  // The total may grow to this without a call of `reserve_`.
  size_t allowed_ = size_t{256} << 10;
};

// A part of a meter's total, which is given back on destruction.
class ScratchCharge {
 public:
  explicit ScratchCharge(ScratchMeter& meter) : meter_(meter) {}
  ScratchCharge(const ScratchCharge&) = delete;
  ScratchCharge& operator=(const ScratchCharge&) = delete;
  ~ScratchCharge() { meter_.held_ -= bytes_; }

  // Changes the charge to `bytes`, unless the meter's owner refuses the new total.
  absl::Status Resize(size_t bytes) {
    const size_t total = meter_.held_ - bytes_ + bytes;
    if (total > meter_.allowed_ && meter_.reserve_) {
      // Asking for a little more keeps the calls few.
      const size_t wanted = total + total / 8;
      RETURN_IF_ERROR(meter_.reserve_(wanted));
      meter_.allowed_ = wanted;
    }
    meter_.held_ = total;
    bytes_ = bytes;
    return absl::OkStatus();
  }

 private:
  ScratchMeter& meter_;
  size_t bytes_ = 0;
};

// A string or vector whose capacity is charged to a meter. Call MakeRoom before adding to it.
template <typename Container>
class Scratch {
 public:
  explicit Scratch(ScratchMeter& meter) : charge_(meter) {}

  // Makes sure that `count` more elements fit in the capacity.
  absl::Status MakeRoom(size_t count) {
    if (count <= container_.capacity() - container_.size()) return absl::OkStatus();
    constexpr size_t kElementBytes = sizeof(typename Container::value_type);
    const size_t capacity = std::max(container_.size() + count, 2 * container_.capacity());
    // The old elements are held until they have been moved.
    RETURN_IF_ERROR(charge_.Resize((container_.capacity() + capacity) * kElementBytes));
    container_.reserve(capacity);
    return charge_.Resize(capacity * kElementBytes);
  }

  Container& operator*() { return container_; }
  Container* operator->() { return &container_; }

 private:
  ScratchCharge charge_;
  Container container_;
};

using ScratchText = Scratch<std::string>;

inline absl::Status Append(std::string_view text, ScratchText& out) {
  RETURN_IF_ERROR(out.MakeRoom(text.size()));
  out->append(text);
  return absl::OkStatus();
}

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_SCRATCH_H_

// JSON that is written only as it is sent, so that a large answer never exists whole.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_LAZY_JSON_H_
#define SHARDWELL_COORDINATOR_API_HTTP_LAZY_JSON_H_

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace shardwell {

// A text that can be read once, piece by piece, and whose lists make their elements only when the
// reading reaches them. The bytes are those that DumpJson would give. It is not thread-safe.
class LazyJson {
 public:
  using Members = std::map<std::string_view, LazyJson>;

  // Makes an empty text.
  LazyJson() = default;
  explicit LazyJson(const Json& value) { Append(DumpJson(value)); }

  // Returns a list of `size` elements. `element` is called for each index in order.
  static LazyJson List(size_t size, std::function<LazyJson(size_t)> element);
  // Returns a list of the numbers in a container, which must outlive the reading.
  template <typename Container>
  static LazyJson Numbers(const Container& numbers) {
    return List(numbers.size(), [&numbers](size_t i) { return LazyJson(Json(numbers[i])); });
  }
  // Returns what `text` holds now, as a JSON string. `text` must be UTF-8, and must outlive the
  // reading. Until then it may grow, but must not otherwise change.
  static LazyJson String(const std::string& text);
  // Returns JSON that has been written already, with the same rules for `json`.
  static LazyJson Verbatim(const std::string& json);
  // Returns an object with the members of both arguments. For a key that is in both, `lazy` counts.
  static LazyJson Object(const JsonObject& members, Members lazy);

  // These add to the end of the text. The first adds `text` as it is.
  void Append(std::string text);
  void Append(LazyJson json) { parts_.splice(parts_.end(), json.parts_); }

  // Removes and returns the next `bytes` bytes, or as many as are left.
  std::string Read(size_t bytes);
  bool empty() const { return parts_.empty(); }

 private:
  // Either a text, or the elements of a list or the slices of a long string.
  struct Part {
    std::string text;
    std::function<LazyJson(size_t)> element;
    size_t elements = 0;
    bool has_commas = true;
    // The number of bytes or of elements that have been read.
    size_t done = 0;
  };

  // Adds what `text` holds now, in slices of whole characters that `encode` is applied to.
  void AppendSlices(const std::string& text, std::string (*encode)(std::string_view));

  std::list<Part> parts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_LAZY_JSON_H_

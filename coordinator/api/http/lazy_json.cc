// Keeps a text as a list of parts, and expands the first part as it is read.
#include "coordinator/api/http/lazy_json.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/utf8.h"

namespace shardwell {

LazyJson LazyJson::List(size_t size, std::function<LazyJson(size_t)> element) {
  LazyJson list;
  list.Append("[");
  if (size > 0) list.parts_.push_back({.element = std::move(element), .elements = size});
  list.Append("]");
  return list;
}

void LazyJson::AppendSlices(const std::string& text, std::string (*encode)(std::string_view)) {
  constexpr size_t kSliceBytes = 8 << 10;
  const size_t size = text.size();
  if (size == 0) return;
  const auto start_of = [&text, size](size_t slice) {
    size_t at = std::min(slice * kSliceBytes, size);
    while (at < size && IsContinuationByte(text[at])) ++at;
    return at;
  };
  const auto element = [&text, start_of, encode](size_t i) {
    LazyJson slice;
    slice.Append(encode(std::string_view(text).substr(start_of(i), start_of(i + 1) - start_of(i))));
    return slice;
  };
  parts_.push_back({.element = element,
                    .elements = (size + kSliceBytes - 1) / kSliceBytes,
                    .has_commas = false});
}

LazyJson LazyJson::String(const std::string& text) {
  LazyJson string;
  string.Append("\"");
  string.AppendSlices(text, [](std::string_view slice) {
    const std::string quoted = QuoteJson(slice);
    return quoted.substr(1, quoted.size() - 2);
  });
  string.Append("\"");
  return string;
}

LazyJson LazyJson::Verbatim(const std::string& json) {
  LazyJson text;
  text.AppendSlices(json, [](std::string_view slice) { return std::string(slice); });
  return text;
}

LazyJson LazyJson::Object(const JsonObject& members, Members lazy) {
  for (const auto& [key, value] : members) lazy.try_emplace(key, value);
  LazyJson object;
  object.Append("{");
  const char* separator = "";
  for (auto& [key, value] : lazy) {
    object.Append(absl::StrCat(separator, QuoteJson(key), ":"));
    object.Append(std::move(value));
    separator = ",";
  }
  object.Append("}");
  return object;
}

void LazyJson::Append(std::string text) { parts_.push_back({.text = std::move(text)}); }

std::string LazyJson::Read(size_t bytes) {
  std::string out;
  while (!parts_.empty() && out.size() < bytes) {
    Part& part = parts_.front();
    if (part.element) {
      if (part.has_commas && part.done > 0) out += ',';
      LazyJson element = part.element(part.done++);
      if (part.done == part.elements) parts_.pop_front();
      parts_.splice(parts_.begin(), element.parts_);
    } else {
      const size_t count = std::min(part.text.size() - part.done, bytes - out.size());
      out.append(part.text, part.done, count);
      part.done += count;
      if (part.done == part.text.size()) parts_.pop_front();
    }
  }
  return out;
}

}  // namespace shardwell

// Keeps a text as a list of parts, and expands the first part as it is read.
#include "coordinator/api/openai/lazy_json.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace shardwell {

LazyJson LazyJson::List(size_t size, std::function<LazyJson(size_t)> element) {
  LazyJson list;
  list.Append("[");
  if (size > 0) list.parts_.push_back({.element = std::move(element), .elements = size});
  list.Append("]");
  return list;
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
      if (part.done > 0) out += ',';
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

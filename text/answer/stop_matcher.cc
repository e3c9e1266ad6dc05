// Matches all stop strings side by side, each with the Knuth-Morris-Pratt algorithm.
#include "text/answer/stop_matcher.h"

#include <algorithm>

namespace shardwell {

size_t StopMatcher::Stop::Advance(size_t from, char byte) const {
  while (from > 0 && text[from] != byte) from = fallback[from];
  return text[from] == byte ? from + 1 : 0;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) : prefix_lengths_(stops.size()) {
  std::vector<Stop> tables;
  for (const std::string& text : stops) {
    Stop& stop = tables.emplace_back(text, std::vector<size_t>(text.size() + 1));
    for (size_t i = 1; i < text.size(); ++i) {
      stop.fallback[i + 1] = stop.Advance(stop.fallback[i], text[i]);
    }
  }
  stops_ = std::make_shared<const std::vector<Stop>>(std::move(tables));
}

std::string StopMatcher::Add(std::string_view piece, bool armed) {
  for (char byte : piece) {
    held_ += byte;
    for (size_t i = 0; i < prefix_lengths_.size(); ++i) {
      const Stop& stop = (*stops_)[i];
      size_t& length = prefix_lengths_[i];
      length = stop.Advance(length, byte);
      if (length < stop.text.size()) continue;
      if (armed && length > matched_.size()) matched_ = stop.text;
      length = stop.fallback[length];
    }
    if (!matched_.empty()) {
      held_.resize(held_.size() - matched_.size());
      return Finish();
    }
  }
  size_t keep = 0;
  for (const size_t length : prefix_lengths_) keep = std::max(keep, length);
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

}  // namespace shardwell

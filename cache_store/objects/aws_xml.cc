// Finds XML elements by searching for their opening and closing tags.
#include "cache_store/objects/aws_xml.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shardwell {

std::vector<std::string_view> XmlElements(std::string_view xml, std::string_view tag) {
  const std::string open = absl::StrCat("<", tag, ">");
  const std::string close = absl::StrCat("</", tag, ">");
  std::vector<std::string_view> elements;
  for (size_t at = xml.find(open); at != std::string_view::npos; at = xml.find(open)) {
    xml.remove_prefix(at + open.size());
    const size_t end = xml.find(close);
    if (end == std::string_view::npos) break;
    elements.push_back(xml.substr(0, end));
    xml.remove_prefix(end);
  }
  return elements;
}

std::string XmlText(std::string_view xml, std::string_view tag) {
  const std::vector<std::string_view> elements = XmlElements(xml, tag);
  if (elements.empty()) return "";
  return absl::StrReplaceAll(elements[0], {{"&lt;", "<"},
                                           {"&gt;", ">"},
                                           {"&amp;", "&"},
                                           {"&quot;", "\""},
                                           {"&#34;", "\""},
                                           {"&apos;", "'"},
                                           {"&#39;", "'"}});
}

}  // namespace shardwell

// Reads the small subset of XML that AWS's responses need. The elements that are read have no
// attributes, and never contain an element of the same name. Nothing recurses, so no response can
// exhaust the stack.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_

#include <string>
#include <string_view>
#include <vector>

namespace shardwell {

// Returns the raw contents of each element named `tag`, at any depth, as views into `xml`.
std::vector<std::string_view> XmlElements(std::string_view xml, std::string_view tag);

// Returns the text of the first element named `tag`, with the escapes of the five special
// characters decoded. Returns an empty string if there is no such element.
std::string XmlText(std::string_view xml, std::string_view tag);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_

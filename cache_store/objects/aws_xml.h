// The little of XML that AWS's answers need: the elements that we read have no attributes, and do
// not nest in their own kind. Nothing recurses, so no answer can exhaust the stack.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_

#include <string>
#include <string_view>
#include <vector>

namespace shardwell {

// What is inside each element named `tag`, at any depth, as it stands.
std::vector<std::string_view> XmlElements(std::string_view xml, std::string_view tag);

// The text of the first one; empty if there is none.
std::string XmlText(std::string_view xml, std::string_view tag);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_XML_H_

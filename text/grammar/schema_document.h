// A parsed JSON schema, in which references can be followed and subschemas can be named.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_DOCUMENT_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_DOCUMENT_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace shardwell::grammar {

class SchemaDocument {
 public:
  static absl::StatusOr<std::unique_ptr<SchemaDocument>> Parse(std::string_view text);

  const Json& root() const { return root_; }
  // Returns the subschema that `reference`, the `$ref` of the subschema `from`, names.
  absl::StatusOr<const Json*> Resolve(const Json& from, std::string_view reference) const;
  // Returns where an object or array is, as in "#/properties/name".
  std::string PathOf(const Json& value) const;

 private:
  struct Place {
    const Json* parent;
    // The key or the index in the parent.
    std::string step;
    // The innermost schema that has an `$id`, or else the root.
    const Json* resource;
  };

  explicit SchemaDocument(Json root) : root_(std::move(root)) {}

  // Records the places, ids and anchors of `value` and all within it.
  void Index(const Json& value, Place place);

  const Json root_;
  std::unordered_map<const Json*, Place> places_;
  std::map<std::string_view, const Json*> resources_;
  // An anchor's name counts within its resource.
  std::map<std::pair<const Json*, std::string_view>, const Json*> anchors_;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_DOCUMENT_H_

// What a tool's JSON schema says about the types of its arguments.
#ifndef SHARDWELL_TEXT_ANSWER_VALUE_SCHEMA_H_
#define SHARDWELL_TEXT_ANSWER_VALUE_SCHEMA_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace shardwell {

// The types of JSON values, each as a bit. A fraction is any number that is not an integer.
enum JsonType : uint8_t {
  kJsonNull = 1,
  kJsonBoolean = 2,
  kJsonInteger = 4,
  kJsonFraction = 8,
  kJsonString = 16,
  kJsonArray = 32,
  kJsonObject = 64,
};

// The parts of a schema that describe one value. It follows `$ref`, `allOf`, `anyOf` and `oneOf`,
// and allows a type if any part names it. It validates nothing: it only helps to tell the number 12
// from the string "12". If an alternative names no type, or a pattern decides which part applies,
// the schema is *loose*: its types are only a hint, and it rules none out. Each operation looks at
// a bounded number of parts.
class ValueSchema {
 public:
  // Makes a schema that says nothing, and so allows every type.
  ValueSchema() = default;
  // `root` must outlive this object, and those that Member and Item return.
  explicit ValueSchema(const Json& root);

  // These return the schema of an object's member, and of an array's items.
  ValueSchema Member(std::string_view key) const;
  ValueSchema Item() const;

  // Returns whether to read the value as any of `types`, which is a union of JsonType. If a loose
  // schema names strings, which are a valid reading of any text, only the types that it names
  // count.
  bool Allows(int types) const {
    return types_ == 0 || (types_ & types) != 0 || (is_loose() && (types_ & kJsonString) == 0);
  }
  // Returns whether a value that has any of `types` is sure not to fit the schema.
  bool RulesOut(int types) const { return !is_loose() && !Allows(types); }
  // Returns whether the schema has an `enum` or a `const`.
  bool has_list() const { return !listed_.empty(); }
  // Returns whether `text` is a string in `enum` or `const`.
  bool Lists(std::string_view text) const;
  // Returns whether `properties` has `key`, or has no keys at all.
  bool Expects(std::string_view key) const;

 private:
  struct Part {
    const Json* schema;
    // Whether a value may fit the whole schema without fitting this part.
    bool is_alternative;
    // The types of which the part is a whole description. There are none if it refers to others.
    int described_types;
  };

  // Adds `schema`, and the schemas that it refers to or combines. A null one says nothing.
  void AddPart(const Json& schema, bool is_alternative);
  // Adds the values that `schema` itself lists, and returns the types that it names.
  int AddOwnTypes(const Json& schema);
  // Returns a schema without parts, for a member or an item.
  ValueSchema EmptyChild() const;
  bool is_loose() const { return has_open_alternative_ && !has_required_type_; }

  const Json* root_ = nullptr;
  std::vector<Part> parts_;
  // The values of `enum` and `const` in the parts.
  std::vector<const Json*> listed_;
  int types_ = 0;
  // Whether some alternative names no type, and whether a part that is no alternative names one.
  bool has_open_alternative_ = false;
  bool has_required_type_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_VALUE_SCHEMA_H_

// Turns a subschema into shapes, by merging into it those that it refers to or combines.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_READER_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_READER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string_view>

#include "base/json.h"
#include "text/grammar/dfa_cache.h"
#include "text/grammar/schema_document.h"
#include "text/grammar/shape.h"

namespace shardwell::grammar {

// The most shapes that combining keywords may make of one value, beyond those that it starts with.
inline constexpr size_t kMaxNewShapes = 256;
// The deepest that `$ref`, `allOf`, `anyOf` and `oneOf` may nest without an item or member between.
inline constexpr size_t kMaxMergeDepth = 100;

// Reading never fails. A keyword that is wrong or cannot be expressed is passed over, and the
// shapes to which it applies say so. They keep their conditionals.
class SchemaReader {
 public:
  SchemaReader(const SchemaDocument& document, DfaCache& dfas) : document_(document), dfas_(dfas) {}

  // The result lives as long as the reader.
  const Shapes& Read(const Condition& condition);
  // Keeps only the values of `shapes` that are also in `others`, which come from `source`.
  void Narrow(Shapes& shapes, const Shapes& others, Keyword source);

  // Counts work, in units of Shape::Weight. Returns false once the schema has had all that it may,
  // after which nothing is done that multiplies shapes.
  bool Spend(int64_t work) { return (work_left_ -= work) >= 0; }

 private:
  Shapes ReadSchema(const Json& schema);
  // Each of these applies some keywords of `schema` to `shapes`.
  void ReadConstants(const Json& schema, Shapes& shapes);
  void ReadReference(const Json& schema, Shapes& shapes);
  void ReadUnion(const Json& schema, std::string_view keyword, Shapes& shapes);
  void ReadConditionals(const Json& schema, Shapes& shapes);
  void ReadDependencies(const Json& schema, std::string_view keyword, Shape& object);

  // Adds to each shape of each branch that it must fit no other branch.
  void ExcludeOtherBranches(Keyword source, std::vector<Shapes>& branches);
  // Reads a subschema that applies to the same value as `source` does.
  Shapes ReadInPlace(const Json& schema, Keyword source);
  // Returns the subschemas that `keyword` lists. If it is no such list, `shapes` then say so.
  static std::span<const Json> Branches(const Json& schema, std::string_view keyword,
                                        Shapes& shapes);
  // Returns the condition that an object has these names, which are one string or a list.
  Condition Requiring(const Json& names);

  const SchemaDocument& document_;
  DfaCache& dfas_;
  std::map<Condition, Shapes> shapes_;
  // The subschemas that are being read.
  std::set<const Json*> open_;
  // The subschemas that Requiring has made.
  std::deque<Json> made_;
  // This takes a second or two.
  int64_t work_left_ = 5'000'000;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_READER_H_

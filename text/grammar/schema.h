// Checks a JSON schema from a request, and rewrites it wherever xgrammar would otherwise enforce
// something other than what it means.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// The limit on the total size of the schemas and choices that constrain one answer.
inline constexpr size_t kMaxSchemaBytes = 256 << 10;
// The most subschemas that one schema may have.
inline constexpr int kMaxSubschemas = 5000;

// Options for PrepareSchema.
struct SchemaUse {
  // Whether a keyword that token masks cannot enforce is an error. Otherwise it is ignored.
  bool strict = true;
  // Whether to express `minLength` and `maxLength` as a `pattern`. In Gemma's syntax xgrammar drops
  // the lengths but keeps a pattern, which however compiles slowly.
  bool lengths_as_patterns = false;
};

// Parses, checks and rewrites `schema`. Properties are generated in the order of the result's keys.
absl::StatusOr<Json> PrepareSchema(std::string_view schema, SchemaUse use);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_

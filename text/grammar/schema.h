// Checks a schema from a request, and rewrites it where xgrammar would otherwise allow what it
// forbids.
#ifndef SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_
#define SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

// Of all the schemas, patterns or choices that one answer is held to.
inline constexpr size_t kMaxSchemaBytes = 256 << 10;
inline constexpr int kMaxSubschemas = 5000;

struct SchemaUse {
  bool strict = true;  // A keyword that masks cannot enforce is an error, and not passed over.
  // xgrammar drops a string's lengths in Gemma's style. A pattern is kept, but compiles slowly.
  bool lengths_as_patterns = false;
};

// Parses, checks and rewrites `schema`. Properties are generated in the order of the result's keys.
absl::StatusOr<Json> PrepareSchema(std::string_view schema, SchemaUse use);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_SCHEMA_H_

// Walks over the lines of a file of any size, in bounded memory.
#ifndef SHARDWELL_CLI_BATCH_LINES_H_
#define SHARDWELL_CLI_BATCH_LINES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell::batch {

// A run of a file's bytes.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
};

struct Line {
  // The first line is number 1, and empty lines count.
  int64_t number = 1;
  // The whole line, without its line feed.
  Extent extent;
  // The line without a byte-order mark or the white space around it. If the line is over the limit,
  // this is only its start.
  std::string_view text;
  // Only a file's last line can lack a line feed.
  bool has_line_feed = true;
};

// Calls `visit` for each line that is not blank, and stops at its first error. No more than
// `max_bytes` of a line are kept.
absl::Status ForEachLine(const InputFile& file, size_t max_bytes,
                         absl::FunctionRef<absl::Status(const Line&)> visit);

// Returns the bytes of `extent`.
absl::StatusOr<std::string> ReadExtent(const InputFile& file, Extent extent);

// Returns `line` without a byte-order mark or the white space around it.
std::string_view StripLine(std::string_view line);

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_LINES_H_

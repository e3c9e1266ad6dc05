// The input of a batch: a file in OpenAI's batch format, with one request on each line.
#ifndef SHARDWELL_CLI_BATCH_INPUT_H_
#define SHARDWELL_CLI_BATCH_INPUT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "cli/batch/lines.h"

namespace shardwell::batch {

// Every entry's id begins with this.
inline constexpr std::string_view kIdPrefix = "batch_req_";

// What is kept in memory of one line.
struct Entry {
  int64_t line = 0;
  Extent extent;
  // This is a digest of the request, so a later run knows its result wherever the line has moved.
  // For a line with a fault, it is a digest of the line's number.
  std::string id;
  // A line with a fault may lack this.
  std::optional<std::string> custom_id;
  // Why the line cannot be sent, or OK.
  absl::Status fault;
};

// What to post for an entry.
struct Request {
  std::string path;
  std::string body;
};

// An open input file, and an entry for each line that is not blank.
class Input {
 public:
  // Reads and checks every line. A bad line becomes an entry with a fault, and is no error here.
  static absl::StatusOr<Input> Open(const std::string& path);

  const std::string& path() const { return file_.path(); }
  const std::vector<Entry>& entries() const { return entries_; }
  // Reads the request of an entry that has no fault. It fails if the line has changed since Open.
  absl::StatusOr<Request> Read(const Entry& entry) const;

 private:
  explicit Input(InputFile file) : file_(std::move(file)) {}

  InputFile file_;
  std::vector<Entry> entries_;
};

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_INPUT_H_

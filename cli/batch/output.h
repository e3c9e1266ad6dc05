// The output of a batch. The file is also the only record of how far a run has come: each result is
// appended as it arrives, and a later run keeps those that succeeded.
#ifndef SHARDWELL_CLI_BATCH_OUTPUT_H_
#define SHARDWELL_CLI_BATCH_OUTPUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "cli/batch/input.h"
#include "cli/batch/lines.h"

namespace shardwell::batch {

// The largest answer that a result may hold.
inline constexpr size_t kMaxAnswerBytes = size_t{1} << 30;

// What became of one entry.
struct Result {
  // The HTTP status and the JSON of the server's answer. They are 0 and empty if there was none.
  int status_code = 0;
  std::string body;
  // For a failure, these are a word for programs and a sentence for people.
  std::string error_code;
  std::string error_message;

  bool ok() const { return error_code.empty(); }
};

// An open output file, which no other run can open meanwhile. Entries are named by their index in
// the input. It is not thread-safe.
class Output {
 public:
  // Creates the file, or reads the results that it has. A file that holds anything else is refused,
  // and left as it is. A pipe or a device is only written to. `input` must outlive the object.
  static absl::StatusOr<Output> Open(const std::string& path, const Input& input);

  // Returns the entries that have no result yet. Failures of earlier runs do not count as results.
  std::vector<size_t> Missing() const;
  absl::Status Append(size_t entry, const Result& result);
  // Replaces the file with one that has each entry's latest result, in the input's order. Every
  // entry must have one, and the object must not be used afterwards.
  absl::Status Finish();

 private:
  Output(std::string path, const Input& input, UniqueFd fd)
      : path_(std::move(path)),
        input_(&input),
        fd_(std::move(fd)),
        results_(input.entries().size()) {}

  // Finds the results of earlier runs, and cuts off a line that one of them left unfinished.
  absl::Status Resume();
  absl::Status CopyInOrder(int to) const;

  std::string path_;
  const Input* input_;
  UniqueFd fd_;
  bool is_regular_ = false;
  uint64_t size_ = 0;
  // Where each entry's result lies in the file, with its line feed.
  std::vector<std::optional<Extent>> results_;
};

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_OUTPUT_H_

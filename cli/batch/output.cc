// Writes results in OpenAI's batch format, and reads them back after an interruption.
#include "cli/batch/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::batch {
namespace {

// An answer's error message is repeated in its result.
constexpr size_t kMaxResultBytes = 2 * kMaxAnswerBytes;

// Returns a result's line. The answer keeps the server's own digits.
std::string FormatResult(const Entry& entry, const Result& result) {
  std::string response = "null";
  if (!result.body.empty()) {
    // In JSON, a line break can only be white space.
    response =
        absl::StrCat(R"({"status_code":)", result.status_code, R"(,"request_id":")", entry.id,
                     R"(","body":)", absl::StrReplaceAll(result.body, {{"\n", ""}}), "}");
  }
  Json error;
  if (!result.ok()) {
    error = {{"code", result.error_code},
             {"line", entry.line},
             {"message", absl::StrCat("line ", entry.line, ": ", result.error_message)}};
  }
  return absl::StrCat(R"({"id":")", entry.id, R"(","custom_id":)",
                      entry.custom_id ? QuoteJson(*entry.custom_id) : "null", R"(,"response":)",
                      response, R"(,"error":)", DumpJson(error), "}\n");
}

// Returns whether `text` is the start of what FormatResult writes. After a crash of the host, what
// had not reached the disk may read as zeros.
bool BeginsLikeResult(std::string_view text) {
  const std::string start = absl::StrCat(R"({"id":")", kIdPrefix);
  text = text.substr(0, text.find('\0'));
  return text.starts_with(start) || start.starts_with(text);
}

// The parts of a result that a later run needs.
struct EarlierResult {
  std::string id;
  std::string custom_id;
  bool ok = false;
};

std::optional<EarlierResult> ParseResult(std::string_view text) {
  const Json line = ParseJson(text).value_or(Json());
  EarlierResult result{.ok = Find(line, "error") == nullptr};
  if (!RequireField(line, "id", &result.id).ok() || !result.id.starts_with(kIdPrefix) ||
      !ReadField(line, "custom_id", &result.custom_id).ok()) {
    return std::nullopt;
  }
  return result;
}

}  // namespace

absl::StatusOr<Output> Output::Open(const std::string& path, const Input& input) {
  UniqueFd fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  struct stat info{};
  if (fd.get() < 0 || fstat(fd.get(), &info) != 0) return absl::ErrnoToStatus(errno, path);
  Output output(path, input, std::move(fd));
  output.is_regular_ = S_ISREG(info.st_mode);
  if (!output.is_regular_) return output;
  // Other failures are ignored, because some file systems have no locks.
  if (flock(output.fd_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return absl::FailedPreconditionError(absl::StrCat("another run is writing to ", path));
  RETURN_IF_ERROR(output.Resume());
  return output;
}

absl::Status Output::Resume() {
  const std::vector<Entry>& entries = input_->entries();
  // A custom_id stands for its first entry that has no fault, or for none if all have one.
  absl::flat_hash_map<std::string_view, std::optional<size_t>> indexes;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].custom_id) continue;
    std::optional<size_t>& index = indexes[*entries[i].custom_id];
    if (entries[i].fault.ok()) index = i;
  }
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path_));
  size_ = file.size();
  RETURN_IF_ERROR(ForEachLine(file, kMaxResultBytes, [&](const Line& line) {
    const auto refuse = [&](std::string_view what) {
      return Invalid(path_, ": line ", line.number, " is ", what,
                     "; name another output file, or delete this one");
    };
    const std::optional<EarlierResult> result = ParseResult(line.text);
    if (!result && (line.has_line_feed || !BeginsLikeResult(line.text)))
      return refuse("no result of run-batch");
    const auto found = result ? indexes.find(result->custom_id) : indexes.end();
    if (result && result->ok && found == indexes.end())
      return refuse(absl::StrCat("the result of a request that ", input_->path(), " lacks"));
    if (!line.has_line_feed) {
      size_ = line.extent.offset;
    } else if (result->ok && found->second && entries[*found->second].id == result->id) {
      results_[*found->second] = Extent{line.extent.offset, line.extent.size + 1};
    }
    return absl::OkStatus();
  }));
  if (size_ < file.size() && ftruncate(fd_.get(), static_cast<off_t>(size_)) != 0)
    return absl::ErrnoToStatus(errno, path_);
  return absl::OkStatus();
}

std::vector<size_t> Output::Missing() const {
  std::vector<size_t> missing;
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!results_[i]) missing.push_back(i);
  }
  return missing;
}

absl::Status Output::Append(size_t entry, const Result& result) {
  const std::string line = FormatResult(input_->entries()[entry], result);
  RETURN_IF_ERROR(WriteAll(fd_.get(), line, path_));
  results_[entry] = Extent{size_, line.size()};
  size_ += line.size();
  return absl::OkStatus();
}

absl::Status Output::CopyInOrder(int to) const {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path_));
  for (const std::optional<Extent>& extent : results_) {
    ASSIGN_OR_RETURN(const std::string line, ReadExtent(file, *extent));
    RETURN_IF_ERROR(WriteAll(to, line, path_));
  }
  // A failure is ignored, because some file systems have no permissions.
  if (struct stat info{}; fstat(file.fd(), &info) == 0) fchmod(to, info.st_mode);
  // The copy must be on the disk before it replaces the only other one.
  return fsync(to) == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, path_);
}

absl::Status Output::Finish() {
  uint64_t in_order = 0;
  for (const std::optional<Extent>& extent : results_) {
    if (extent->offset != in_order) break;
    in_order = extent->end();
  }
  const bool is_sorted = in_order == size_ && results_.back()->end() == size_;
  if (!is_regular_ || is_sorted) return absl::OkStatus();
  // The path may be a link, such as /dev/stdout, which must stay one.
  std::error_code error;
  const std::string target = std::filesystem::canonical(path_, error);
  if (error) return absl::ErrnoToStatus(error.value(), path_);
  std::string temporary = absl::StrCat(target, kTemporaryFileInfix, "XXXXXX");
  const UniqueFd copy(mkostemp(temporary.data(), O_CLOEXEC));
  if (copy.get() < 0) return absl::ErrnoToStatus(errno, temporary);
  absl::Status status = CopyInOrder(copy.get());
  if (status.ok() && std::rename(temporary.c_str(), target.c_str()) != 0)
    status = absl::ErrnoToStatus(errno, path_);
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

}  // namespace shardwell::batch

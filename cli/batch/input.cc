// Checks each line's envelope. Its body is for the server to check.
#include "cli/batch/input.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/net/limits.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/units.h"

namespace shardwell::batch {
namespace {

// docs/batch.md lists these limits.
constexpr size_t kMaxEntries = 10'000'000;
constexpr size_t kMaxCustomIdBytes = 1024;

// A file may come from someone else, so it cannot name the administrative routes.
constexpr std::string_view kPaths[] = {
    "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings",
    "/v1/rerank",           "/rerank",         "/v1/score",     "/score"};

std::string IdOf(Sha256& content) {
  constexpr size_t kHexDigits = 32;
  return absl::StrCat(kIdPrefix, ToHex(content.Finish()).substr(0, kHexDigits));
}

std::string IdOf(std::string_view custom_id, const Request& request) {
  return IdOf(Sha256()
                  .Field("custom_id", custom_id)
                  .Field("url", request.path)
                  .Field("body", request.body));
}

// Parses a line's text. It sets `custom_id` if that is valid, even if the rest is not.
absl::StatusOr<Request> ParseRequest(std::string_view text, std::optional<std::string>& custom_id) {
  const absl::StatusOr<Json> line = ParseJson(text, {.keep_long_integers = true});
  // The parser knows of this one line only.
  if (!line.ok()) return Invalid(absl::StrReplaceAll(line.status().message(), {{"line 1, ", ""}}));
  if (!line->is_object())
    return Invalid("a line must be an object with `custom_id`, `url` and `body`");
  std::string name;
  RETURN_IF_ERROR(RequireField(*line, "custom_id", &name));
  if (name.size() > kMaxCustomIdBytes)
    return InvalidField("custom_id", "must have at most ", kMaxCustomIdBytes, " bytes");
  custom_id = std::move(name);

  std::string method = "POST";
  RETURN_IF_ERROR(ReadField(*line, "method", &method));
  if (!absl::EqualsIgnoreCase(method, "POST")) return InvalidField("method", "must be POST");
  Request request;
  RETURN_IF_ERROR(RequireField(*line, "url", &request.path));
  if (std::ranges::count(kPaths, request.path) == 0)
    return InvalidField("url", "must be one of ", absl::StrJoin(kPaths, ", "));
  const Json& body = MemberOrNull(*line, "body");
  if (!body.is_object()) return InvalidField("body", "must be an object");
  bool stream = false;
  RETURN_IF_ERROR(ReadField(body, "stream", &stream));
  if (stream) return InvalidField("stream", "must be false, since a batch has whole answers");
  request.body = DumpJsonAsParsed(body);
  return request;
}

// `first_lines` has the line of each custom_id that is taken, and gains this line's.
Entry EntryOf(const Line& line, absl::flat_hash_map<std::string, int64_t>& first_lines) {
  Entry entry{.line = line.number, .extent = line.extent};
  const absl::StatusOr<Request> request =
      line.extent.size > kMaxRequestBytes
          ? Invalid("a line may have at most ", FormatBytes(kMaxRequestBytes))
          : ParseRequest(line.text, entry.custom_id);
  entry.fault = request.status();
  if (request.ok()) {
    const auto [first, is_new] = first_lines.try_emplace(*entry.custom_id, entry.line);
    if (!is_new) entry.fault = InvalidField("custom_id", "is the same as on line ", first->second);
  }
  entry.id = entry.fault.ok() ? IdOf(*entry.custom_id, *request)
                              : IdOf(Sha256().Field("line", absl::StrCat(line.number)));
  return entry;
}

// Refuses a file none of whose lines could be read, with one error in place of one for each.
absl::Status CheckEncoding(const InputFile& file) {
  ASSIGN_OR_RETURN(const std::string start,
                   ReadExtent(file, {.size = std::min<uint64_t>(file.size(), 2)}));
  if (start != "\xFF\xFE" && start != "\xFE\xFF") return absl::OkStatus();
  return Invalid(file.path(), " is in UTF-16; save it as UTF-8");
}

}  // namespace

absl::StatusOr<Input> Input::Open(const std::string& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  RETURN_IF_ERROR(CheckEncoding(file));
  Input input(std::move(file));
  absl::flat_hash_map<std::string, int64_t> first_lines;
  RETURN_IF_ERROR(ForEachLine(input.file_, kMaxRequestBytes, [&](const Line& line) {
    if (input.entries_.size() == kMaxEntries)
      return Invalid(path, " has over ", kMaxEntries, " requests; split it");
    input.entries_.push_back(EntryOf(line, first_lines));
    return absl::OkStatus();
  }));
  if (input.entries_.empty()) return Invalid(path, " has no requests");
  return input;
}

absl::StatusOr<Request> Input::Read(const Entry& entry) const {
  ASSIGN_OR_RETURN(const std::string text, ReadExtent(file_, entry.extent));
  std::optional<std::string> custom_id;
  absl::StatusOr<Request> request = ParseRequest(StripLine(text), custom_id);
  if (request.ok() && IdOf(*custom_id, *request) == entry.id) return request;
  return absl::AbortedError(absl::StrCat(path(), " has changed during the run"));
}

}  // namespace shardwell::batch

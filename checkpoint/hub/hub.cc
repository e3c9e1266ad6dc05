#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/net/url.h"
#include "base/status.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/retry.h"

namespace shardwell {
namespace {

constexpr size_t kCommitDigits = 40;
constexpr size_t kSha256Digits = 64;
constexpr int kNotFound = 404;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && std::ranges::all_of(text, absl::ascii_isxdigit);
}

// Returns whether `word` has only letters, digits, '-', '_' and '.', and does not start with a dot.
bool IsSafeFileName(std::string_view word) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
  return !word.empty() && word.front() != '.' && std::ranges::all_of(word, plain);
}

// Returns the header `linked` if it is present, and otherwise `plain`. In a redirect to the CDN,
// the x-linked-* headers describe the file, and the plain ones describe the redirect itself.
std::string FileHeader(const HttpHeadResponse& response, const std::string& linked,
                       const std::string& plain) {
  const std::string value = response.Header(linked);
  return value.empty() ? response.Header(plain) : value;
}

}  // namespace

bool IsHubName(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, IsSafeFileName);
}

absl::StatusOr<HubSnapshot> HubSnapshot::Resolve(HubOptions options, std::string name,
                                                 const std::string& revision,
                                                 const std::string& probe_file) {
  if (revision.empty() || absl::StrContains(revision, "..")) {
    return Invalid("`", revision, "` is not a branch, tag or commit");
  }
  HubSnapshot snapshot(std::move(options), std::move(name));
  RETURN_IF_ERROR(snapshot.FindCommit(revision, probe_file));
  return snapshot;
}

absl::Status HubSnapshot::FindCommit(const std::string& revision, const std::string& probe_file) {
  commit_ = revision;
  if (IsHex(commit_, kCommitDigits)) return absl::OkStatus();
  commit_ = cache_.ReadRef(revision);
  const bool is_cached = IsHex(commit_, kCommitDigits);
  const absl::StatusOr<HttpHeadResponse> response =
      RequestMetadata(revision, probe_file, is_cached ? 0 : options_.retries);
  if (!response.ok()) {
    if (!is_cached) return response.status();
    LOG_IF(WARNING, !options_.offline) << "using the cached copy: " << response.status().message();
    // A hub that is only busy has not been waited for yet, and may still give what the cache lacks.
    if (!IsUnreachable(outage_)) outage_ = absl::OkStatus();
    return absl::OkStatus();
  }
  const std::string cached = std::exchange(commit_, response->Header("x-repo-commit"));
  if (!IsHex(commit_, kCommitDigits)) {
    if (response->status == kNotFound) return NoSuchFile(revision, probe_file);
    return Invalid(options_.endpoint, " does not answer like a model hub; check HF_ENDPOINT");
  }
  return commit_ == cached ? absl::OkStatus() : cache_.WriteRef(revision, commit_);
}

absl::StatusOr<std::string> HubSnapshot::Fetch(const std::string& file) const {
  if (IsCached(file)) return cache_.PathOf(commit_, file);
  if (!cache_.CommitHas(commit_, file).value_or(true)) {
    return absl::NotFoundError(absl::StrCat(name_, " has no ", file));
  }
  ASSIGN_OR_RETURN(const HttpHeadResponse response,
                   RequestMetadata(commit_, file, options_.retries));
  if (response.status == kNotFound) {
    // The mark is permanent, so it is not written for a bare 404, which any proxy may send.
    if (response.Header("x-repo-commit") == commit_) cache_.MarkAbsent(commit_, file);
    return NoSuchFile(commit_, file);
  }
  const absl::Status added = AddToCache(file, response);
  // The file exists, so a fault of the cache must not get the code of a file that is absent.
  if (absl::IsNotFound(added) || absl::IsFailedPrecondition(added)) {
    return absl::InternalError(added.message());
  }
  RETURN_IF_ERROR(added);
  return cache_.PathOf(commit_, file);
}

bool HubSnapshot::IsCached(const std::string& file) const {
  return Exists(cache_.PathOf(commit_, file));
}

bool HubSnapshot::NothingIsKnownOf(const std::string& file) const {
  return !has_answered_ && !cache_.CommitHas(commit_, file).has_value();
}

absl::Status HubSnapshot::AddToCache(const std::string& file,
                                     const HttpHeadResponse& response) const {
  const std::string etag =
      absl::StrReplaceAll(FileHeader(response, "x-linked-etag", "etag"), {{"W/", ""}, {"\"", ""}});
  if (!IsSafeFileName(etag)) return Invalid(options_.endpoint, " gave no usable ETag for ", file);
  Download download{.request = RequestFor(commit_, file, options_.download_stall_seconds),
                    .label = file,
                    .sha256 = IsHex(etag, kSha256Digits) ? etag : "",
                    .moved_path = cache_.PathOf(commit_, file),
                    .retries = options_.retries,
                    .show_progress = options_.show_progress};
  // Content-Length is the file's size only if the response is not a redirect.
  const char* plain_size = response.status == 200 ? "content-length" : "";
  if (uint64_t size = 0;
      absl::SimpleAtoi(FileHeader(response, "x-linked-size", plain_size), &size)) {
    download.size = size;
  }
  return cache_.Add(download.moved_path, etag,
                    [&download](const std::string& blob) { return RunDownload(download, blob); });
}

absl::StatusOr<HttpHeadResponse> HubSnapshot::RequestMetadata(const std::string& revision,
                                                              const std::string& file,
                                                              int retries) const {
  const std::string uncached =
      absl::StrCat(file, " of ", name_, " is not in ", options_.cache_directory);
  if (options_.offline) {
    return absl::FailedPreconditionError(
        absl::StrCat(uncached, ", and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"));
  }
  const HttpRequest request = RequestFor(revision, file, options_.metadata_stall_seconds);
  absl::StatusOr<HttpHeadResponse> response = outage_.ok() ? HttpHead(request) : outage_;
  // A host that has never reached the hub probably has no route to it, and should say so at once.
  for (Retries waits(retries); outage_.ok() && !response.ok();) {
    const bool has_no_route = !has_answered_ && IsUnreachable(response.status());
    if (!has_no_route && waits.WaitAfter(response.status())) {
      response = HttpHead(request);
    } else {
      outage_ = response.status();
    }
  }
  if (!response.ok()) return Annotate(outage_, uncached + ", and the hub is out of reach");

  const std::string code = response->Header("x-error-code");
  if (response->status < 400 ||
      (response->status == kNotFound && code != "RepoNotFound" && code != "RevisionNotFound")) {
    has_answered_ = true;
    return response;
  }
  return absl::PermissionDeniedError(absl::StrCat(
      options_.endpoint, " answered HTTP ", response->status, " for ", file, " of ", name_, " at ",
      revision,
      "; check the name and revision, and set HF_TOKEN if the model is private or gated"));
}

absl::Status HubSnapshot::NoSuchFile(const std::string& revision, const std::string& file) const {
  return absl::NotFoundError(absl::StrCat(options_.endpoint, " answered HTTP 404 for ", file,
                                          " of ", name_, " at ", revision));
}

HttpRequest HubSnapshot::RequestFor(const std::string& revision, const std::string& file,
                                    int stall_seconds) const {
  std::string url = absl::StrCat(options_.endpoint, "/", name_, "/resolve/", UrlEscape(revision));
  for (const std::string_view segment : absl::StrSplit(file, '/')) {
    absl::StrAppend(&url, "/", UrlEscape(segment));
  }
  return {.url = std::move(url), .bearer_token = options_.token, .stall_seconds = stall_seconds};
}

}  // namespace shardwell

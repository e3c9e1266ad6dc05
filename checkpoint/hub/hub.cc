// Each model has a folder in the cache. In it, refs/REVISION holds a commit id,
// snapshots/COMMIT/FILE is a link to blobs/ETAG, and .no_exist/COMMIT/FILE marks a file that the
// commit lacks.
#include "checkpoint/hub/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/net/url.h"
#include "base/status.h"
#include "checkpoint/hub/download.h"

namespace shardwell {
namespace {

constexpr size_t kCommitDigits = 40;
constexpr size_t kSha256Digits = 64;
constexpr size_t kMaxSmallFileBytes = 4096;

// Returns the environment variable `name`, or `fallback` if it is unset or empty.
std::string Env(const char* name, const std::string& fallback = "") {
  const std::string value = Environment(name);
  return value.empty() ? fallback : value;
}

// Works like Env, and expands a leading "~/", which a Dockerfile or a systemd unit leaves as it is.
std::string EnvPath(const char* name, const std::string& fallback) {
  const std::string path = Env(name, fallback);
  return path.starts_with("~/") ? Env("HOME") + path.substr(1) : path;
}

// Returns a small file's text without surrounding white space, or "" if it cannot be read.
std::string ReadTrimmed(const std::string& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, kMaxSmallFileBytes).value_or("")));
}

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && std::ranges::all_of(text, absl::ascii_isxdigit);
}

// Returns whether `word` has only letters, digits, '-', '_' and '.', and does not start with a dot.
bool IsSafeFileName(std::string_view word) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
  return !word.empty() && word.front() != '.' && std::ranges::all_of(word, plain);
}

absl::Status MakeParentDirectories(const std::string& path) {
  absl::Status made = MakeDirectories(path.substr(0, path.rfind('/')));
  if (made.ok()) return made;
  return {made.code(),
          absl::StrCat(made.message(), "; name a writable folder in HF_HOME or --download-dir")};
}

// Writes a ref or a marker. It is readable by all, because other users may share the cache.
absl::Status WriteCacheFile(const std::string& path, std::string_view text) {
  RETURN_IF_ERROR(MakeParentDirectories(path));
  return WriteFileAtomically(path, {&text, 1}, 0644);
}

// Makes `path` a symbolic link to the blob. Several ranks do this at once, so a link that leads to
// a file is never removed: another rank may be opening it.
absl::Status LinkToBlob(const std::string& path, const std::string& etag) {
  RETURN_IF_ERROR(MakeParentDirectories(path));
  const std::string target = "../../blobs/" + etag;
  const auto link = [&] { return symlink(target.c_str(), path.c_str()) == 0; };
  if (link() || Exists(path)) return absl::OkStatus();
  // The existing link leads to another blob, which has been deleted.
  unlink(path.c_str());
  return link() || errno == EEXIST ? absl::OkStatus() : absl::ErrnoToStatus(errno, path);
}

// Returns the header `linked` if it is present, and otherwise `plain`. In a redirect to the CDN,
// the x-linked-* headers describe the file, and the plain ones describe the redirect itself.
std::string FileHeader(const HttpHeadResponse& response, const std::string& linked,
                       const std::string& plain) {
  const std::string value = response.Header(linked);
  return value.empty() ? response.Header(plain) : value;
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  const std::string home = EnvPath("HF_HOME", UserCacheDirectory() + "/huggingface");
  const std::string offline = absl::AsciiStrToLower(Env("HF_HUB_OFFLINE"));
  return {
      .endpoint = std::string(absl::StripSuffix(Env("HF_ENDPOINT", "https://huggingface.co"), "/")),
      .token = std::string(absl::StripAsciiWhitespace(
          Env("HF_TOKEN", ReadTrimmed(EnvPath("HF_TOKEN_PATH", home + "/token"))))),
      .cache_directory = EnvPath("HF_HUB_CACHE", Env("HUGGINGFACE_HUB_CACHE", home + "/hub")),
      .offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true"};
}

bool IsHubName(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, IsSafeFileName);
}

absl::StatusOr<HubSnapshot> HubSnapshot::Resolve(HubOptions options, std::string name,
                                                 const std::string& revision) {
  if (revision.empty() || absl::StrContains(revision, "..")) {
    return Invalid("`", revision, "` is not a branch, tag or commit");
  }
  HubSnapshot snapshot(std::move(options), std::move(name));
  RETURN_IF_ERROR(snapshot.FindCommit(revision));
  return snapshot;
}

absl::Status HubSnapshot::FindCommit(const std::string& revision) {
  commit_ = revision;
  if (IsHex(commit_, kCommitDigits)) return absl::OkStatus();
  const std::string ref_path = absl::StrCat(Folder(), "/refs/", revision);
  commit_ = ReadTrimmed(ref_path);
  const absl::StatusOr<HttpHeadResponse> response = RequestMetadata(revision, "config.json");
  if (!response.ok()) {
    if (!IsHex(commit_, kCommitDigits) || absl::IsNotFound(response.status()))
      return response.status();
    LOG_IF(WARNING, !options_.offline) << "using the cached copy: " << response.status().message();
    options_.offline = true;
    return absl::OkStatus();
  }
  const std::string cached = std::exchange(commit_, response->Header("x-repo-commit"));
  if (!IsHex(commit_, kCommitDigits)) {
    return Invalid(options_.endpoint, " does not answer like a model hub; check HF_ENDPOINT");
  }
  return commit_ == cached ? absl::OkStatus() : WriteCacheFile(ref_path, commit_);
}

absl::StatusOr<std::string> HubSnapshot::Fetch(const std::string& file) const {
  std::string path = absl::StrCat(Folder(), "/snapshots/", commit_, "/", file);
  if (Exists(path)) return path;
  if (Exists(NoExistMarkerPath(file)))
    return absl::NotFoundError(absl::StrCat(name_, " has no ", file));

  ASSIGN_OR_RETURN(const HttpHeadResponse response, RequestMetadata(commit_, file));
  const std::string etag =
      absl::StrReplaceAll(FileHeader(response, "x-linked-etag", "etag"), {{"W/", ""}, {"\"", ""}});
  if (!IsSafeFileName(etag)) return Invalid(options_.endpoint, " gave no usable ETag for ", file);
  RETURN_IF_ERROR(FetchBlob(file, response, etag));
  RETURN_IF_ERROR(LinkToBlob(path, etag));
  return path;
}

absl::Status HubSnapshot::FetchBlob(const std::string& file, const HttpHeadResponse& response,
                                    const std::string& etag) const {
  Download download{.request = RequestFor(commit_, file),
                    .label = file,
                    .path = absl::StrCat(Folder(), "/blobs/", etag),
                    .sha256 = IsHex(etag, kSha256Digits) ? etag : ""};
  // Content-Length is the file's size only if the response is not a redirect.
  const char* plain_size = response.status == 200 ? "content-length" : "";
  if (uint64_t size = 0;
      absl::SimpleAtoi(FileHeader(response, "x-linked-size", plain_size), &size)) {
    download.size = size;
  }
  const std::string lock_path =
      absl::StrCat(options_.cache_directory, "/.locks/", FolderName(), "/", etag, ".lock");
  RETURN_IF_ERROR(MakeParentDirectories(lock_path));
  RETURN_IF_ERROR(MakeParentDirectories(download.path));
  const UniqueFd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.get() < 0 || flock(lock.get(), LOCK_EX) != 0)
    return absl::ErrnoToStatus(errno, lock_path);
  return Exists(download.path) ? absl::OkStatus() : RunDownload(download);
}

absl::StatusOr<HttpHeadResponse> HubSnapshot::RequestMetadata(const std::string& revision,
                                                              const std::string& file) const {
  if (options_.offline) {
    return absl::FailedPreconditionError(
        absl::StrCat(file, " of ", name_, " is not in ", options_.cache_directory,
                     ", and the hub is out of reach or HF_HUB_OFFLINE is set"));
  }
  ASSIGN_OR_RETURN(HttpHeadResponse response, HttpHead(RequestFor(revision, file)));
  if (response.status < 400) return response;
  const std::string answer = absl::StrCat(options_.endpoint, " answered HTTP ", response.status,
                                          " for ", file, " of ", name_, " at ", revision);
  const std::string code = response.Header("x-error-code");
  if (response.status == 404 && code != "RepoNotFound" && code != "RevisionNotFound") {
    // The marker is permanent, so it is not written for a bare 404, which any proxy may send.
    if (response.Header("x-repo-commit") == revision)
      WriteCacheFile(NoExistMarkerPath(file), "").IgnoreError();
    return absl::NotFoundError(answer);
  }
  if (response.status >= 500 || response.status == 429) return absl::UnavailableError(answer);
  return absl::PermissionDeniedError(absl::StrCat(
      answer, "; check the name and revision, and set HF_TOKEN if the model is private or gated"));
}

HttpRequest HubSnapshot::RequestFor(const std::string& revision, const std::string& file) const {
  return {.url = absl::StrCat(options_.endpoint, "/", name_, "/resolve/", UrlEscape(revision), "/",
                              UrlEscape(file)),
          .bearer_token = options_.token};
}

std::string HubSnapshot::NoExistMarkerPath(const std::string& file) const {
  return absl::StrCat(Folder(), "/.no_exist/", commit_, "/", file);
}

std::string HubSnapshot::FolderName() const {
  return "models--" + absl::StrReplaceAll(name_, {{"/", "--"}});
}

}  // namespace shardwell

// Implements ObjectStore with S3's REST API. libcurl signs the requests with Signature Version 4.
#include "cache_store/objects/s3_store.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/net/curl.h"
#include "base/net/url.h"
#include "base/status.h"
#include "cache_store/objects/aws_settings.h"
#include "cache_store/objects/aws_xml.h"

namespace shardwell {
namespace {

// A page of a listing has up to 1,000 keys of up to 1,024 bytes, which may all be escaped.
constexpr size_t kMaxListingBytes = size_t{16} << 20;
constexpr size_t kMaxErrorBytes = size_t{64} << 10;
// Requests run in parallel, because one connection to S3 carries under 100 MB/s.
constexpr int kConnections = 16;
// The size of libcurl's buffer in each direction. libcurl takes it as a long.
constexpr auto kCurlBufferBytes = 512L << 10;

struct Request {
  const char* method;
  std::string target;    // The path and query after the bucket.
  size_t max_bytes = 0;  // The limit on the response's body.
  std::string range;     // The bytes to fetch, as FIRST-LAST, or empty for all.
  std::span<const std::string_view> body;
};

struct Reply {
  std::string body;
  std::string content_range;
  absl::Time modified;
};

// The body of a PUT, and how many of its bytes libcurl has taken.
struct Upload {
  std::span<const std::string_view> parts;
  size_t sent = 0;
};

// libcurl's read callback. It copies the next bytes of an Upload to `out`.
size_t OnRead(char* out, size_t /*item_size*/, size_t room, void* context) {
  auto& upload = *static_cast<Upload*>(context);
  size_t skip = upload.sent;
  for (const std::string_view part : upload.parts) {
    if (skip < part.size()) {
      const size_t size = part.copy(out, room, skip);
      upload.sent += size;
      return size;
    }
    skip -= part.size();
  }
  return 0;
}

// libcurl's seek callback. libcurl rewinds an upload if a reused connection turns out to be closed.
int OnSeek(void* context, curl_off_t offset, int /*origin*/) {
  static_cast<Upload*>(context)->sent = offset;
  return CURL_SEEKFUNC_OK;
}

// Converts an HTTP response to a status. UNAVAILABLE means that the request is worth retrying, and
// DATA_LOSS that the requested range lies outside the object.
absl::Status StatusOfReply(int code, std::string_view body) {
  if (code / 100 == 2) return absl::OkStatus();
  const std::string name = XmlText(body, "Code");
  const std::string text = absl::StrCat("HTTP ", code, " ", name, " ", XmlText(body, "Message"));
  if (code == 404 && name == "NoSuchKey") return absl::NotFoundError(text);
  if (code == 416) return absl::DataLossError(text);
  if (code >= 500 || code == 408 || code == 409 || code == 429 || name == "RequestTimeout") {
    return absl::UnavailableError(text);
  }
  return absl::FailedPreconditionError(code / 100 == 3 ? text + " (see AWS_REGION)" : text);
}

class S3Store final : public ObjectStore {
 public:
  S3Store(S3Location location, std::unique_ptr<AwsSettings> settings)
      : location_(std::move(location)), settings_(std::move(settings)) {
    const std::string& bucket = location_.bucket;
    if (!settings_->endpoint().empty()) {
      bucket_url_ = absl::StrCat(settings_->endpoint(), "/", bucket);
    } else if (absl::StrContains(bucket, '.')) {
      // AWS's wildcard certificate covers one DNS label, so this name cannot be part of the host.
      bucket_url_ = absl::StrCat("https://", settings_->HostOf("s3"), "/", bucket);
    } else {
      bucket_url_ = absl::StrCat("https://", bucket, ".", settings_->HostOf("s3"));
    }
  }

  absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                    uint64_t max_bytes) override {
    absl::StatusOr<Reply> reply =
        Send({"GET", TargetOf(path), max_bytes, absl::StrCat("0-", max_bytes - 1)});
    // S3 refuses every range of an empty object.
    if (absl::IsDataLoss(reply.status())) return ObjectInMemory({path, 0, absl::UnixEpoch()}, "");
    RETURN_IF_ERROR(reply.status());
    const std::string& range = reply->content_range;
    uint64_t size = reply->body.size();
    if (!range.empty() && !absl::SimpleAtoi(range.substr(range.rfind('/') + 1), &size)) {
      return absl::UnknownError("the answer's Content-Range has no size");
    }
    return ObjectInMemory({path, size, reply->modified}, std::move(reply->body));
  }

  absl::Status Put(const std::string& path, std::span<const std::string_view> parts) override {
    return Send({.method = "PUT", .target = TargetOf(path), .body = parts}).status();
  }

  absl::Status Delete(const std::string& path) override {
    const absl::Status status = Send({"DELETE", TargetOf(path)}).status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::Status List(const std::string& folder, absl::FunctionRef<void(ObjectInfo)> visit) override {
    const std::string query = absl::StrCat(
        "list-type=2&prefix=", UrlEscape(location_.prefix + (folder.empty() ? "" : folder + "/")));
    for (std::string token;;) {
      const std::string continuation =
          token.empty() ? "" : "continuation-token=" + UrlEscape(token) + "&";
      ASSIGN_OR_RETURN(const Reply page,
                       Send({"GET", absl::StrCat("/?", continuation, query), kMaxListingBytes}));
      if (!absl::StrContains(page.body, "</ListBucketResult>")) {
        return absl::UnknownError(absl::StrCat(bucket_url_, " did not answer with a listing"));
      }
      for (const std::string_view entry : XmlElements(page.body, "Contents")) {
        ObjectInfo info{std::string(absl::StripPrefix(XmlText(entry, "Key"), location_.prefix))};
        if (absl::SimpleAtoi(XmlText(entry, "Size"), &info.size) &&
            absl::ParseTime(absl::RFC3339_full, XmlText(entry, "LastModified"), &info.modified,
                            nullptr)) {
          visit(std::move(info));
        }
      }
      if (XmlText(page.body, "IsTruncated") != "true") return absl::OkStatus();
      const std::string previous_token =
          std::exchange(token, XmlText(page.body, "NextContinuationToken"));
      if (token.empty() || token == previous_token)
        return absl::UnknownError("the listing does not advance");
    }
  }

  // Does nothing, because S3 can change an object's time only by copying the object.
  void Touch(const std::string& /*path*/) override {}

  int parallelism() const override { return kConnections; }

 private:
  std::string TargetOf(const std::string& path) const {
    return absl::StrCat("/", location_.prefix, path);
  }

  // Sends `request`, and retries with randomised exponential backoff while it is UNAVAILABLE.
  absl::StatusOr<Reply> Send(const Request& request) {
    Curl curl = TakeHandle();
    absl::StatusOr<Reply> reply = SendOnce(curl.get(), request);
    for (int n = 1; n < settings_->max_attempts() && absl::IsUnavailable(reply.status()); ++n) {
      const absl::Duration max_delay = std::min(absl::Milliseconds(50 << n), absl::Seconds(5));
      absl::SleepFor(max_delay * absl::Uniform(absl::BitGen(), 0.0, 1.0));
      reply = SendOnce(curl.get(), request);
    }
    const absl::MutexLock lock(mutex_);
    idle_handles_.push_back(std::move(curl));
    if (!reply.ok())
      return Annotate(reply.status(), absl::StrCat(request.method, " ", bucket_url_));
    return reply;
  }

  // Returns an idle libcurl handle, or a new one if all are in use.
  Curl TakeHandle() {
    const absl::MutexLock lock(mutex_);
    if (idle_handles_.empty()) return Curl(curl_easy_init());
    Curl curl = std::move(idle_handles_.back());
    idle_handles_.pop_back();
    return curl;
  }

  // Signs `request` with the current credentials, sends it, and reads the response.
  absl::StatusOr<Reply> SendOnce(CURL* handle, const Request& request) {
    ASSIGN_OR_RETURN(const AwsCredentials credentials, settings_->Credentials());
    settings_->Prepare(handle, bucket_url_ + request.target);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method);
    curl_easy_setopt(handle, CURLOPT_AWS_SIGV4,
                     absl::StrCat("aws:amz:", settings_->region(), ":s3").c_str());
    curl_easy_setopt(handle, CURLOPT_USERNAME, credentials.access_key.c_str());
    curl_easy_setopt(handle, CURLOPT_PASSWORD, credentials.secret_key.c_str());
    curl_easy_setopt(handle, CURLOPT_FILETIME, 1L);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, kCurlBufferBytes);
    if (!request.range.empty()) curl_easy_setopt(handle, CURLOPT_RANGE, request.range.c_str());
    std::vector<std::string> headers;
    if (!credentials.session_token.empty()) {
      headers.push_back("x-amz-security-token: " + credentials.session_token);
    }
    // The body is not signed: a shard has its own checksums.
    Upload upload{request.body};
    if (std::strcmp(request.method, "PUT") == 0) {
      curl_off_t size = 0;
      for (const std::string_view part : request.body) size += std::ssize(part);
      curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, kCurlBufferBytes);
      curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, size);
      curl_easy_setopt(handle, CURLOPT_READFUNCTION, OnRead);
      curl_easy_setopt(handle, CURLOPT_READDATA, &upload);
      curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, OnSeek);
      curl_easy_setopt(handle, CURLOPT_SEEKDATA, &upload);
    }
    ASSIGN_OR_RETURN(std::string body,
                     FetchBody(handle, headers, std::max(request.max_bytes, kMaxErrorBytes)));
    RETURN_IF_ERROR(StatusOfReply(StatusCode(handle), body));
    curl_off_t modified = 0;
    curl_easy_getinfo(handle, CURLINFO_FILETIME_T, &modified);
    return Reply{std::move(body), ResponseHeader(handle, "content-range"),
                 absl::FromUnixSeconds(modified)};
  }

  const S3Location location_;
  const std::unique_ptr<AwsSettings> settings_;
  std::string bucket_url_;
  absl::Mutex mutex_;
  // Each idle handle keeps its connection open for the next request.
  std::vector<Curl> idle_handles_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(S3Location location) {
  ASSIGN_OR_RETURN(std::unique_ptr<AwsSettings> settings, AwsSettings::Load());
  return std::make_unique<S3Store>(std::move(location), std::move(settings));
}

}  // namespace shardwell

// HEAD follows redirects itself, so that it can stop at the CDN. GET leaves them to libcurl.
#include "checkpoint/hub/http_client.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/net/curl.h"
#include "base/net/url.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kFirstErrorStatus = 400;
// The types of the payloads that IsUnreachable and RequestedWait read.
constexpr std::string_view kUnreachablePayload = "shardwell/unreachable";
constexpr std::string_view kWaitPayload = "shardwell/wait-seconds";

// Returns a libcurl handle that is set up with the request's URL and token.
Curl NewHandle(const HttpRequest& request) {
  Curl curl(curl_easy_init());
  CURL* handle = curl.get();
  PrepareCurl(handle, request.url, request.stall_seconds);
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  return curl;
}

// Returns the seconds until each used-up quota in a `RateLimit` header is renewed. A quota looks
// like "api";r=0;t=55, where r is the requests that remain, and t the whole seconds.
std::optional<int64_t> RateLimitSeconds(std::string_view header) {
  std::optional<int64_t> longest;
  for (const std::string_view quota : absl::StrSplit(header, ',')) {
    bool is_used_up = false;
    std::optional<int64_t> wait;
    for (std::string_view parameter : absl::StrSplit(quota, ';')) {
      parameter = absl::StripAsciiWhitespace(parameter);
      is_used_up |= parameter == "r=0";
      if (uint32_t seconds = 0;
          absl::ConsumePrefix(&parameter, "t=") && absl::SimpleAtoi(parameter, &seconds)) {
        wait = int64_t{seconds} + 1;  // The server may have rounded down.
      }
    }
    if (is_used_up) longest = std::max(longest, wait);
  }
  return longest;
}

// Returns the failure that the response's status code stands for, if it is one that may pass.
absl::Status CheckNotBusy(CURL* handle, const HttpRequest& request) {
  const int code = StatusCode(handle);
  if (code != 408 && code != 429 && code < 500) return absl::OkStatus();
  absl::Status failure = absl::UnavailableError(absl::StrCat(request.url, ": HTTP ", code));
  std::optional<int64_t> wait = RateLimitSeconds(ResponseHeader(handle, "RateLimit"));
  // libcurl reads both seconds and dates, and gives 0 for anything else.
  curl_off_t seconds = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &seconds);
  if (seconds > 0 || ResponseHeader(handle, "Retry-After") == "0") {
    wait = std::max<int64_t>(wait.value_or(0), seconds);
  }
  if (wait) failure.SetPayload(kWaitPayload, absl::Cord(absl::StrCat(*wait)));
  return failure;
}

// Sends the request. An HTTP error that will not pass is left to the caller.
absl::Status Perform(CURL* handle, const HttpRequest& request) {
  const CURLcode code = curl_easy_perform(handle);
  RETURN_IF_ERROR(CheckNotBusy(handle, request));
  if (code == CURLE_OK || StatusCode(handle) >= kFirstErrorStatus) return absl::OkStatus();
  const std::string message = absl::StrCat(request.url, ": ", ExplainCurlError(code));
  const bool is_untrusted =
      code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  absl::Status failure =
      is_untrusted ? absl::PermissionDeniedError(message) : absl::UnavailableError(message);
  long sent_bytes = 0;  // NOLINT(google-runtime-int): libcurl's type.
  curl_easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &sent_bytes);
  if (sent_bytes == 0 || code == CURLE_COULDNT_CONNECT) {
    failure.SetPayload(kUnreachablePayload, absl::Cord());
  }
  return failure;
}

// The state of one GET, which OnBody updates.
struct Transfer {
  CURL* handle;
  const std::function<absl::Status(std::string_view)>& sink;
  uint64_t to_skip;     // The number of bytes still to drop, if the server ignored the range.
  absl::Status status;  // The result of the last call of `sink`.
};

// libcurl's write callback. It passes the next bytes of the body to the Transfer's sink.
size_t OnBody(char* data, size_t /*item_size*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (StatusCode(transfer.handle) >= kFirstErrorStatus) return CURL_WRITEFUNC_ERROR;
  constexpr int kPartialContent = 206;
  if (StatusCode(transfer.handle) == kPartialContent) transfer.to_skip = 0;
  const size_t skipped = std::min<uint64_t>(transfer.to_skip, size);
  transfer.to_skip -= skipped;
  transfer.status = transfer.sink({data + skipped, size - skipped});
  return transfer.status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

}  // namespace

std::string HttpHeadResponse::Header(const std::string& name) const {
  const auto it = headers.find(name);
  return it == headers.end() ? "" : it->second;
}

absl::StatusOr<HttpHeadResponse> HttpHead(HttpRequest request) {
  for (int i = 0; i < kMaxRedirects; ++i) {
    const Curl curl = NewHandle(request);
    curl_easy_setopt(curl.get(), CURLOPT_NOBODY, 1L);
    RETURN_IF_ERROR(Perform(curl.get(), request));
    HttpHeadResponse response{.status = StatusCode(curl.get())};
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl.get(), CURLH_HEADER, -1, header)) != nullptr;) {
      response.headers[absl::AsciiStrToLower(header->name)] = header->value;
    }
    char* next = nullptr;
    curl_easy_getinfo(curl.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr) return response;
    if (!HaveSameOrigin(next, request.url)) {
      if (response.headers.contains("x-linked-etag")) return response;
      request.bearer_token.clear();
    }
    request.url = next;
  }
  return absl::UnavailableError(absl::StrCat(request.url, ": too many redirects"));
}

absl::Status HttpGet(const HttpRequest& request, uint64_t offset,
                     const std::function<absl::Status(std::string_view)>& sink) {
  const Curl curl = NewHandle(request);
  Transfer transfer{.handle = curl.get(), .sink = sink, .to_skip = offset};
  if (offset > 0) curl_easy_setopt(curl.get(), CURLOPT_RANGE, absl::StrCat(offset, "-").c_str());
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &transfer);
  const absl::Status status = Perform(curl.get(), request);
  RETURN_IF_ERROR(transfer.status);
  RETURN_IF_ERROR(status);
  const int code = StatusCode(curl.get());
  if (code < kFirstErrorStatus) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(request.url, ": HTTP ", code));
}

bool IsUnreachable(const absl::Status& failure) {
  return failure.GetPayload(kUnreachablePayload).has_value();
}

std::optional<absl::Duration> RequestedWait(const absl::Status& failure) {
  const std::optional<absl::Cord> payload = failure.GetPayload(kWaitPayload);
  int64_t seconds = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &seconds)) return std::nullopt;
  return absl::Seconds(seconds);
}

}  // namespace shardwell

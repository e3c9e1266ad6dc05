// HEAD follows redirects itself, so that it can stop at the CDN. GET leaves them to libcurl.
#include "checkpoint/hub/http_client.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/net/curl.h"
#include "base/net/url.h"
#include "base/status.h"

namespace shardwell {
namespace {

// A transfer that stalls for this long fails.
constexpr int kStallSeconds = 120;
constexpr int kMaxRedirects = 10;

// Returns a libcurl handle that is set up with the request's URL and token.
Curl NewHandle(const HttpRequest& request) {
  Curl curl(curl_easy_init());
  CURL* handle = curl.get();
  PrepareCurl(handle, request.url, kStallSeconds);
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  return curl;
}

absl::Status Perform(CURL* handle, const HttpRequest& request) {
  const CURLcode code = curl_easy_perform(handle);
  if (code == CURLE_OK) return absl::OkStatus();
  const std::string cause = code == CURLE_HTTP_RETURNED_ERROR
                                ? absl::StrCat("HTTP ", StatusCode(handle))
                                : ExplainCurlError(code);
  return absl::UnavailableError(absl::StrCat(request.url, ": ", cause));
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
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &transfer);
  const absl::Status status = Perform(curl.get(), request);
  return transfer.status.ok() ? status : transfer.status;
}

}  // namespace shardwell

#include "checkpoint/hub/http_client.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/net/curl.h"
#include "base/net/url.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kStallSeconds = 120;
constexpr int kMaxRedirects = 10;

Curl Prepare(const HttpRequest& request) {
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

struct Transfer {
  CURL* handle;
  const std::function<absl::Status(std::string_view)>& sink;
  uint64_t to_skip;
  absl::Status status;
};

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  constexpr int kPartialContent = 206;
  if (StatusCode(transfer.handle) == kPartialContent) transfer.to_skip = 0;
  const size_t skipped = std::min<uint64_t>(transfer.to_skip, size);
  transfer.to_skip -= skipped;
  transfer.status = transfer.sink({data + skipped, size - skipped});
  return transfer.status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

}  // namespace

std::string HttpHead::Header(const std::string& name) const {
  const auto it = headers.find(name);
  return it == headers.end() ? "" : it->second;
}

absl::StatusOr<HttpHead> Head(HttpRequest request) {
  for (int i = 0; i < kMaxRedirects; ++i) {
    const Curl curl = Prepare(request);
    curl_easy_setopt(curl.get(), CURLOPT_NOBODY, 1L);
    RETURN_IF_ERROR(Perform(curl.get(), request));
    HttpHead head{.status = StatusCode(curl.get())};
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl.get(), CURLH_HEADER, -1, header)) != nullptr;) {
      head.headers[absl::AsciiStrToLower(header->name)] = header->value;
    }
    char* next = nullptr;
    curl_easy_getinfo(curl.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr) return head;
    if (!HaveSameOrigin(next, request.url)) {
      if (head.headers.contains("x-linked-etag")) return head;
      request.bearer_token.clear();
    }
    request.url = next;
  }
  return absl::UnavailableError(absl::StrCat(request.url, ": too many redirects"));
}

absl::Status Get(const HttpRequest& request, uint64_t offset,
                 const std::function<absl::Status(std::string_view)>& sink) {
  const Curl curl = Prepare(request);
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

// Sets libcurl's options, and reads its results.
#include "base/net/curl.h"

#include <algorithm>

#include "base/net/ca_bundle.h"
#include "base/status.h"

namespace shardwell {
namespace {

using Long = long;  // NOLINT(google-runtime-int): libcurl's type.

constexpr Long kConnectSeconds = 10;

struct ResponseBody {
  CURL* handle;
  size_t max_bytes;
  std::string bytes;
};

// This is libcurl's write callback, and `context` is a ResponseBody. It aborts the transfer if the
// body would exceed `max_bytes`.
size_t AppendToBody(char* data, size_t /*item_size*/, size_t size, void* context) {
  auto& body = *static_cast<ResponseBody*>(context);
  if (size > body.max_bytes - body.bytes.size()) return CURL_WRITEFUNC_ERROR;
  if (curl_off_t length = 0; body.bytes.empty()) {
    curl_easy_getinfo(body.handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (length > 0) body.bytes.reserve(std::min<size_t>(length, body.max_bytes));
  }
  body.bytes.append(data, size);
  return size;
}

}  // namespace

void PrepareCurl(CURL* handle, const std::string& url, int stall_seconds) {
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "shardwell");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, Long{stall_seconds});
  if (const std::string ca_bundle = CaBundlePath(); !ca_bundle.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, ca_bundle.c_str());
    curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, ca_bundle.c_str());
  }
}

std::string ExplainCurlError(CURLcode code) {
  const char* cause = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    return absl::StrCat(cause,
                        "; if a private authority signed it, add that to the system's, or name "
                        "its PEM file in SSL_CERT_FILE");
  }
  if (code == CURLE_SSL_CACERT_BADFILE) {
    return absl::StrCat(cause, "; install ca-certificates, or name a PEM file in SSL_CERT_FILE");
  }
  return cause;
}

int StatusCode(CURL* handle) {
  Long code = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

std::string ResponseHeader(CURL* handle, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                   : "";
}

absl::StatusOr<std::string> FetchBody(CURL* handle, const std::vector<std::string>& headers,
                                      size_t max_bytes) {
  curl_slist* list = nullptr;
  for (const std::string& header : headers) list = curl_slist_append(list, header.c_str());
  ResponseBody body{handle, max_bytes};
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, list);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, AppendToBody);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &body);
  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, nullptr);
  curl_slist_free_all(list);
  if (code == CURLE_WRITE_ERROR) {
    return absl::OutOfRangeError(absl::StrCat("the answer has over ", max_bytes, " bytes"));
  }
  if (code != CURLE_OK) return absl::UnavailableError(ExplainCurlError(code));
  return std::move(body.bytes);
}

}  // namespace shardwell

// What every use of libcurl has in common. Proxies come from the usual variables; certificates
// from SSL_CERT_FILE or the system.
#ifndef SHARDWELL_BASE_NET_CURL_H_
#define SHARDWELL_BASE_NET_CURL_H_

#include <curl/curl.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell {

struct CurlCleanup {
  void operator()(CURL* handle) const { curl_easy_cleanup(handle); }
};
using Curl = std::unique_ptr<CURL, CurlCleanup>;

// Readies a handle for `url`, keeping its open connections. The transfer fails once nothing has
// moved for `stall_seconds`.
void PrepareCurl(CURL* handle, const std::string& url, int stall_seconds);

// The cause, and for trouble with certificates the remedy.
std::string ExplainCurlError(CURLcode code);

int StatusCode(CURL* handle);

// Of the last response; empty if absent.
std::string ResponseHeader(CURL* handle, const char* name);

// Performs a prepared request and returns the body, whatever its status code. Network trouble is
// UNAVAILABLE, and a body over `max_bytes` is OUT_OF_RANGE.
absl::StatusOr<std::string> FetchBody(CURL* handle, const std::vector<std::string>& headers,
                                      size_t max_bytes);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_CURL_H_

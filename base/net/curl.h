// Helpers that every use of libcurl shares. Proxies come from the usual environment variables, and
// trusted certificates from the CA bundle (see ca_bundle.h).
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
// An owned libcurl handle. Only one thread may use it at a time.
using Curl = std::unique_ptr<CURL, CurlCleanup>;

// Resets `handle` for a request to `url`, keeping its open connections. The transfer fails once
// nothing has moved for `stall_seconds`.
void PrepareCurl(CURL* handle, const std::string& url, int stall_seconds);

// Returns the cause of an error, and also the remedy if the trouble is with certificates.
std::string ExplainCurlError(CURLcode code);

// Returns the HTTP status of the last response, or 0 if there was none.
int StatusCode(CURL* handle);

// Returns the value of a header of the last response, or "" if it is absent.
std::string ResponseHeader(CURL* handle, const char* name);

// Performs a prepared request and returns the body, whatever its status code. Network trouble is
// UNAVAILABLE, and a body over `max_bytes` is OUT_OF_RANGE.
absl::StatusOr<std::string> FetchBody(CURL* handle, const std::vector<std::string>& headers,
                                      size_t max_bytes);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_CURL_H_

// Wraps the SDK's libcurl client.
#include "cache_store/objects/aws_http.h"

#include <aws/core/http/HttpClientFactory.h>
#include <aws/core/http/HttpResponse.h>
#include <aws/core/http/curl/CurlHttpClient.h>
#include <aws/core/http/standard/StandardHttpRequest.h>

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/net/curl.h"

namespace shardwell {
namespace {

namespace http = Aws::Http;

// A page of a listing has up to 1,000 keys of up to 1,024 bytes, which may all be escaped.
constexpr uint64_t kMaxListingBytes = uint64_t{16} << 20;
constexpr uint64_t kMaxErrorBytes = uint64_t{64} << 10;
// The size of libcurl's buffer in each direction. libcurl takes it as a long.
constexpr auto kCurlBufferBytes = 512L << 10;

thread_local std::string last_failure;

// Returns the limit on the body of the answer. Of those that are not to a range, the largest is a
// listing.
uint64_t MaxAnswerBytes(const http::HttpRequest& request) {
  uint64_t last = 0;
  if (!request.HasHeader("range") ||
      !absl::SimpleAtoi(absl::StripPrefix(request.GetHeaderValue("range"), "bytes=0-"), &last)) {
    return kMaxListingBytes;
  }
  return std::max(last + 1, kMaxErrorBytes);
}

// Makes room for the whole of a body that has begun to arrive, so that it is not copied as it
// grows.
void ReserveBody(http::HttpResponse& response, uint64_t max_bytes) {
  auto* buffer = dynamic_cast<std::stringbuf*>(response.GetResponseBody().rdbuf());
  uint64_t length = 0;
  if (buffer == nullptr || !response.HasHeader(http::CONTENT_LENGTH_HEADER) ||
      !absl::SimpleAtoi(response.GetHeader(http::CONTENT_LENGTH_HEADER), &length)) {
    return;
  }
  std::string body = std::move(*buffer).str();
  body.reserve(std::min(length, max_bytes));
  buffer->str(std::move(body));  // NOLINT(bugprone-use-after-move): only its string was moved.
  buffer->pubseekoff(0, std::ios::end, std::ios::out);
}

// Keeps a small upload from first waiting a round trip for the server's "100 Continue". libcurl has
// this rule too, but the SDK does not tell it the size.
void SendSmallBodyAtOnce(http::HttpRequest& request) {
  constexpr uint64_t kSmallBytes = uint64_t{1} << 20;
  uint64_t length = 0;
  if (request.HasContentLength() && absl::SimpleAtoi(request.GetContentLength(), &length) &&
      length <= kSmallBytes) {
    request.SetHeaderValue("expect", "");
  }
}

// Rewrites the SDK's "curlCode: NUMBER, ..." as our other uses of libcurl put it.
std::string ExplainClientError(const std::string& message) {
  std::string_view rest = message;
  int code = 0;
  if (!absl::ConsumePrefix(&rest, "curlCode: ") ||
      !absl::SimpleAtoi(rest.substr(0, rest.find(',')), &code)) {
    return message;
  }
  return ExplainCurlError(static_cast<CURLcode>(code));
}

class BoundedClient final : public http::CurlHttpClient {
 public:
  using CurlHttpClient::CurlHttpClient;

  std::shared_ptr<http::HttpResponse> MakeRequest(
      const std::shared_ptr<http::HttpRequest>& request,
      Aws::Utils::RateLimits::RateLimiterInterface* read_limiter,
      Aws::Utils::RateLimits::RateLimiterInterface* write_limiter) const override {
    SendSmallBodyAtOnce(*request);
    const uint64_t max_bytes = MaxAnswerBytes(*request);
    const auto received = std::make_shared<uint64_t>(0);
    request->SetDataReceivedEventHandler(
        [received, max_bytes](const http::HttpRequest*, http::HttpResponse* response, auto bytes) {
          if (*received == 0) ReserveBody(*response, max_bytes);
          *received += bytes;
        });
    request->SetContinueRequestHandle(
        [received, max_bytes](const http::HttpRequest*) { return *received <= max_bytes; });
    auto response = CurlHttpClient::MakeRequest(request, read_limiter, write_limiter);

    std::string failure;
    if (response->HasClientError()) {
      failure = *received > max_bytes ? absl::StrCat("the answer has over ", max_bytes, " bytes")
                                      : ExplainClientError(response->GetClientErrorMessage());
      response->SetClientErrorMessage(failure);
    } else if (const int code = static_cast<int>(response->GetResponseCode()); code / 100 != 2) {
      failure = absl::StrCat("HTTP ", code);
    }
    // The path is left out, since ECS's is a secret.
    last_failure = failure.empty() ? "" : request->GetUri().GetAuthority() + ": " + failure;
    return response;
  }

 private:
  void OverrideOptionsOnConnectionHandle(CURL* handle) const override {
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, kCurlBufferBytes);
    curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, kCurlBufferBytes);
  }
};

class BoundedClientFactory final : public http::HttpClientFactory {
 public:
  void InitStaticState() override { http::CurlHttpClient::InitGlobalState(); }

  std::shared_ptr<http::HttpClient> CreateHttpClient(
      const Aws::Client::ClientConfiguration& config) const override {
    return std::make_shared<BoundedClient>(config);
  }

  std::shared_ptr<http::HttpRequest> CreateHttpRequest(
      const Aws::String& uri, http::HttpMethod method,
      const Aws::IOStreamFactory& streams) const override {
    return CreateHttpRequest(http::URI(uri), method, streams);
  }

  std::shared_ptr<http::HttpRequest> CreateHttpRequest(
      const http::URI& uri, http::HttpMethod method,
      const Aws::IOStreamFactory& streams) const override {
    auto request = std::make_shared<http::Standard::StandardHttpRequest>(uri, method);
    request->SetResponseStreamFactory(streams);
    return request;
  }
};

}  // namespace

std::shared_ptr<http::HttpClientFactory> MakeAwsHttpClientFactory() {
  return std::make_shared<BoundedClientFactory>();
}

std::string TakeLastAwsHttpFailure() { return std::exchange(last_failure, ""); }

}  // namespace shardwell

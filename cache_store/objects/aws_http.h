// The HTTP client through which AWS's SDK makes every request. It is the SDK's own, on libcurl,
// with a limit on the size of an answer, and with errors that name their remedy.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_HTTP_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_HTTP_H_

#include <memory>
#include <string>

namespace Aws::Http {
class HttpClientFactory;
}  // namespace Aws::Http

namespace shardwell {

// Returns the factory that Aws::InitAPI takes. Its clients report an answer that is too large as
// the error USER_CANCELLED.
std::shared_ptr<Aws::Http::HttpClientFactory> MakeAwsHttpClientFactory();

// Returns the host of this thread's last request and why that failed, or an empty string if it did
// not fail, and then forgets it. The SDK's providers of credentials do not say why they have none.
std::string TakeLastAwsHttpFailure();

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_HTTP_H_

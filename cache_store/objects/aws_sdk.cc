// Replaces those of the SDK's defaults that do not suit a cache, or servers other than AWS's.
#include "cache_store/objects/aws_sdk.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/client/RetryStrategy.h>
#include <aws/core/config/EndpointResolver.h>
#include <aws/core/internal/AWSHttpResourceClient.h>
#include <aws/core/utils/DNS.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "absl/base/call_once.h"
#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/net/ca_bundle.h"
#include "base/status.h"
#include "cache_store/objects/aws_http.h"
#include "cache_store/objects/aws_profile.h"

namespace shardwell {
namespace {

using Long = long;  // NOLINT(google-runtime-int): the SDK's type.

constexpr int kConnectMilliseconds = 10'000;
constexpr int kStallMilliseconds = 15'000;
constexpr int kDefaultAttempts = 3;
constexpr int kMaxAttempts = 20;

// Retries with randomised exponential backoff. The SDK's own strategies start with a delay of up to
// a second, for which no restore waits, and give up on server errors whose names are not AWS's.
class QuickRetries final : public Aws::Client::RetryStrategy {
 public:
  explicit QuickRetries(int attempts) : attempts_(attempts) {}

  bool ShouldRetry(const AwsError& error, Long retries) const override {
    return retries + 1 < attempts_ && absl::IsUnavailable(StatusOfAwsError(error));
  }
  Long CalculateDelayBeforeNextRetry(const AwsError& /*error*/, Long retries) const override {
    constexpr Long kFirstMilliseconds = 100;
    constexpr Long kMaxMilliseconds = 5'000;
    const Long longest = kFirstMilliseconds << std::min<Long>(retries, kMaxAttempts);
    return absl::Uniform<Long>(absl::BitGen(), 0, std::min(longest, kMaxMilliseconds));
  }
  Long GetMaxAttempts() const override { return attempts_; }

 private:
  const int attempts_;
};

// Starts the SDK, with no log and no threads. It is never shut down, because a thread may still be
// blocked on a hung store when the process exits.
void StartSdk() {
  Aws::SDKOptions options;
  options.httpOptions.httpClientFactory_create_fn = MakeAwsHttpClientFactory;
  // Every request goes through libcurl. So the SDK's second HTTP stack, the Common Runtime's, needs
  // neither its threads nor its certificates.
  options.ioOptions.clientBootstrap_create_fn = [] { return nullptr; };
  options.ioOptions.tlsConnectionOptions_create_fn = [] { return nullptr; };
  Aws::InitAPI(options);
  // While this global client exists, any ClientConfiguration that the SDK makes for itself asks the
  // instance metadata service for a region. Outside EC2, that waits for a timeout.
  Aws::Internal::CleanupEC2MetadataClient();
}

// Returns the URL of a custom endpoint for `service`, or an empty string for AWS itself.
absl::StatusOr<std::string> CustomEndpoint(const std::string& service, const AwsProfile& profile) {
  const std::string name = Aws::Auth::GetConfigProfileName();
  std::string url = Aws::Config::EndpointResolver::EndpointSource(service, name);
  // The SDK looks only in the config file.
  if (url.empty()) url = profile.Value("endpoint_url");
  if (!url.empty() && !url.starts_with("http://") && !url.starts_with("https://")) {
    return Invalid("AWS_ENDPOINT_URL ", url, " must start with https:// or http://");
  }
  return std::string(absl::StripSuffix(url, "/"));
}

}  // namespace

absl::StatusOr<AwsConfig> LoadAwsConfig(const std::string& service) {
  static absl::once_flag started;
  absl::call_once(started, StartSdk);
  ASSIGN_OR_RETURN(const AwsProfile profile, AwsProfile::Read());

  int attempts = kDefaultAttempts;
  if (const std::string text = profile.Setting("AWS_MAX_ATTEMPTS", "max_attempts"); !text.empty()) {
    if (!absl::SimpleAtoi(text, &attempts) || attempts < 1 || attempts > kMaxAttempts) {
      return Invalid("AWS_MAX_ATTEMPTS ", text, " must be 1 to ", kMaxAttempts);
    }
  }
  AwsConfig config(Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = true});
  config.retryStrategy = std::make_shared<QuickRetries>(attempts);
  config.connectTimeoutMs = kConnectMilliseconds;
  config.requestTimeoutMs = kStallMilliseconds;
  // A request is signed for one host, so it cannot simply be sent to another.
  config.followRedirects = Aws::Client::FollowRedirectsPolicy::NEVER;

  // Unlike AWS's other tools, this SDK prefers AWS_DEFAULT_REGION to AWS_REGION.
  std::string region = Environment("AWS_REGION");
  if (region.empty()) region = profile.Setting("AWS_DEFAULT_REGION", "region");
  if (!region.empty()) config.region = region;
  if (!service.empty()) {
    ASSIGN_OR_RETURN(config.endpointOverride, CustomEndpoint(service, profile));
  }
  // A region becomes a part of the names of AWS's hosts. Other providers have it only signed.
  const bool is_only_signed = service.empty() || !config.endpointOverride.empty();
  const std::string label =
      is_only_signed ? absl::StrReplaceAll(config.region, {{"_", "x"}, {".", "x"}}) : config.region;
  if (!Aws::Utils::IsValidDnsLabel(label)) {
    return Invalid("AWS_REGION ", config.region, " may have only letters, digits and hyphens");
  }

  config.allowSystemProxy = true;
  config.proxyCaFile = CaBundlePath();
  config.caFile = profile.Setting("AWS_CA_BUNDLE", "ca_bundle");
  if (config.caFile.empty()) config.caFile = config.proxyCaFile;

  // Shards have checksums of their own, and some compatible servers refuse the SDK's.
  if (profile.Setting("AWS_REQUEST_CHECKSUM_CALCULATION", "request_checksum_calculation").empty()) {
    config.checksumConfig.requestChecksumCalculation =
        Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  }
  config.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  return config;
}

absl::Status StatusOfAwsError(const AwsError& error) {
  using Aws::Client::CoreErrors;
  const std::string& name = error.GetExceptionName();
  // The SDK puts this before the message of an error whose name it does not know.
  const std::string_view message = absl::StripPrefix(
      error.GetMessage(), absl::StrCat("Unable to parse ExceptionName: ", name, " Message: "));
  if (error.GetErrorType() == CoreErrors::NETWORK_CONNECTION) {
    return absl::UnavailableError(message);
  }
  if (error.GetErrorType() == CoreErrors::USER_CANCELLED) return absl::OutOfRangeError(message);
  const int code = static_cast<int>(error.GetResponseCode());
  const std::string text = absl::StrCat(code > 0 ? absl::StrCat("HTTP ", code, " ") : "", name,
                                        name.empty() ? "" : " ", message);
  if (code == 404 && name == "NoSuchKey") return absl::NotFoundError(text);
  if (code == 416) return absl::DataLossError(text);
  if (error.ShouldRetry() || code >= 500 || code == 408 || code == 409 || code == 429) {
    return absl::UnavailableError(text);
  }
  return absl::FailedPreconditionError(text);
}

}  // namespace shardwell

// Finds the region, endpoint and credentials for S3 where AWS's own tools do: in the environment
// and in ~/.aws.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_SETTINGS_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_SETTINGS_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/net/curl.h"

namespace shardwell {

// The keys that sign a request. Only temporary credentials have a session token and an expiry.
struct AwsCredentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  absl::Time expires = absl::InfiniteFuture();
};

// Holds the settings, and caches the credentials. Thread-safe.
class AwsSettings {
 public:
  // Reads the settings, without making a request. Fails if a setting is invalid, or if there is no
  // source of credentials. The sources are, in order: keys in the environment, a web identity
  // token, keys in the profile, and a container's credentials endpoint.
  static absl::StatusOr<std::unique_ptr<AwsSettings>> Load();

  const std::string& region() const { return region_; }
  // Returns the URL of a custom S3 endpoint, without a trailing slash. It is empty for AWS itself.
  const std::string& endpoint() const { return endpoint_; }
  // Returns how many times a request may be sent, including the first.
  int max_attempts() const { return max_attempts_; }
  // Returns AWS's host for `service` in this region, such as s3.REGION.amazonaws.com.
  std::string HostOf(std::string_view service) const;

  // Prepares `handle` for a request to `url`, with the stall timeout and the CA bundle.
  void Prepare(CURL* handle, const std::string& url) const;

  // Returns the current credentials, which may take a request. Temporary credentials are renewed
  // halfway to their expiry. If that fails, the old ones are returned until they expire.
  absl::StatusOr<AwsCredentials> Credentials();

 private:
  AwsSettings() = default;

  // Exchanges the token in AWS_WEB_IDENTITY_TOKEN_FILE for credentials at STS.
  absl::StatusOr<AwsCredentials> FetchFromWebIdentity() const;
  // Asks the credentials endpoint that ECS and EKS Pod Identity offer to a container.
  absl::StatusOr<AwsCredentials> FetchFromContainer() const;

  std::string region_;
  std::string endpoint_;
  std::string ca_bundle_;
  int max_attempts_ = 3;
  std::function<absl::StatusOr<AwsCredentials>()> fetch_credentials_;
  absl::Mutex mutex_;
  AwsCredentials credentials_ ABSL_GUARDED_BY(mutex_) = {.expires = absl::InfinitePast()};
  absl::Status last_fetch_status_ ABSL_GUARDED_BY(mutex_);
  absl::Time renew_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_SETTINGS_H_

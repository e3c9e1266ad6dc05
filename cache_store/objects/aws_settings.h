// The settings that AWS's own tools take from the environment and from ~/.aws.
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

struct AwsCredentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  absl::Time expires = absl::InfiniteFuture();
};

// Thread-safe.
class AwsSettings {
 public:
  // Makes no request. Fails if a setting is wrong, or if none says where credentials come from.
  static absl::StatusOr<std::unique_ptr<AwsSettings>> Load();

  const std::string& region() const { return region_; }
  // With no slash at its end; empty for AWS's own.
  const std::string& endpoint() const { return endpoint_; }
  int max_attempts() const { return max_attempts_; }
  // As in s3.REGION.amazonaws.com.
  std::string HostOf(std::string_view service) const;

  void Prepare(CURL* handle, const std::string& url) const;

  // Renews temporary ones in good time.
  absl::StatusOr<AwsCredentials> Credentials();

 private:
  AwsSettings() = default;

  absl::StatusOr<AwsCredentials> FromWebIdentity() const;
  absl::StatusOr<AwsCredentials> FromContainer() const;

  std::string region_;
  std::string endpoint_;
  std::string ca_bundle_;
  int max_attempts_ = 3;
  std::function<absl::StatusOr<AwsCredentials>()> fetch_;
  absl::Mutex mutex_;
  AwsCredentials credentials_ ABSL_GUARDED_BY(mutex_) = {.expires = absl::InfinitePast()};
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Of the last fetch.
  absl::Time renew_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_SETTINGS_H_

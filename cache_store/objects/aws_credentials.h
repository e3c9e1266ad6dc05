// Chooses where the keys that sign S3's requests come from, and keeps them fresh.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_CREDENTIALS_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_CREDENTIALS_H_

#include <aws/core/auth/AWSCredentialsProvider.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace shardwell {

// A provider for the SDK's clients that can also say why it has no keys. With none, the SDK would
// send its requests unsigned. Thread-safe.
class AwsCredentials final : public Aws::Auth::AWSCredentialsProvider {
 public:
  // One place that keys come from.
  struct Source {
    std::string name;  // For errors, as in "getting AWS credentials from NAME".
    std::function<absl::StatusOr<Aws::Auth::AWSCredentials>()> fetch;
    // The longest time between fetches. The SDK's providers have caches, so they are asked often.
    absl::Duration max_age = absl::Minutes(1);
  };

  // Takes the first source that is configured: keys in the environment, a web identity token, keys
  // in the profile, a container's credentials endpoint, or the profile's credential_process. Only
  // if there is none does it make a request, for the EC2 instance's role, and fails without one.
  static absl::StatusOr<std::shared_ptr<AwsCredentials>> Open();

  explicit AwsCredentials(Source source) : source_(std::move(source)) {}

  // Fetches the keys if that is due, which is halfway to their expiry at the latest. Call it before
  // each request. If the fetch fails, the old keys are used until they expire.
  absl::Status Refresh();

  // Returns the keys that Refresh last fetched.
  Aws::Auth::AWSCredentials GetAWSCredentials() override;

 private:
  const Source source_;
  absl::Mutex mutex_;
  Aws::Auth::AWSCredentials keys_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_fetch_status_ ABSL_GUARDED_BY(mutex_);
  absl::Time fetch_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_CREDENTIALS_H_

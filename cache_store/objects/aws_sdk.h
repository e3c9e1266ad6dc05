// Starts and configures AWS's SDK for C++, and converts its errors.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_SDK_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_SDK_H_

#include <aws/core/client/AWSError.h>
#include <aws/core/client/ClientConfiguration.h>
#include <aws/core/client/CoreErrors.h>

#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

using AwsConfig = Aws::Client::ClientConfiguration;
using AwsError = Aws::Client::AWSError<Aws::Client::CoreErrors>;

// Returns the configuration for a client of `service`, which is "s3" or "sts", or else empty for a
// client that has no endpoint setting. It is read from the environment and ~/.aws, with no request.
// The first call starts the SDK, so it must come before any other use of that.
absl::StatusOr<AwsConfig> LoadAwsConfig(const std::string& service);

// Converts an error. UNAVAILABLE means that the request was worth retrying, NOT_FOUND that an
// object does not exist, and DATA_LOSS that the requested range lies outside it.
absl::Status StatusOfAwsError(const AwsError& error);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_SDK_H_

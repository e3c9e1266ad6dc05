// Gets keys through the SDK's providers and clients.
//
// The SDK's default chain would not do. It hides why a source failed, and goes on to the next,
// which may be another identity. It also reads profiles and web identities through the Common
// Runtime, which cannot reach STS over plain HTTP, and which asks the instance metadata service for
// a profile's credential_source even under AWS_EC2_METADATA_DISABLED.
#include "cache_store/objects/aws_credentials.h"

#include <aws/core/auth/GeneralHTTPCredentialsProvider.h>
#include <aws/core/internal/AWSHttpResourceClient.h>
#include <aws/core/utils/json/JsonSerializer.h>
#include <aws/sts/STSClient.h>
#include <aws/sts/model/AssumeRoleWithWebIdentityRequest.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "cache_store/objects/aws_http.h"
#include "cache_store/objects/aws_profile.h"
#include "cache_store/objects/aws_sdk.h"

namespace shardwell {
namespace {

namespace auth = Aws::Auth;
using Keys = auth::AWSCredentials;
using Source = AwsCredentials::Source;

constexpr size_t kMaxTokenBytes = size_t{1} << 20;
// A fetch that fails, or gives expired keys, is not repeated for this long. So a wrong role does
// not cause a request for every shard.
constexpr absl::Duration kRetryDelay = absl::Seconds(2);

bool HasBothKeys(const Keys& keys) {
  return !keys.GetAWSAccessKeyId().empty() && !keys.GetAWSSecretKey().empty();
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string token, ReadFile(path, kMaxTokenBytes));
  return std::string(absl::StripAsciiWhitespace(token));
}

// Asks one of the SDK's providers. After a failed request, it returns its old keys or none.
absl::StatusOr<Keys> Ask(auth::AWSCredentialsProvider& provider) {
  TakeLastAwsHttpFailure();
  Keys keys = provider.GetAWSCredentials();
  const std::string failure = TakeLastAwsHttpFailure();
  if (!failure.empty() && keys.IsExpiredOrEmpty()) return absl::UnavailableError(failure);
  return keys;
}

// Exchanges the token in a file for a role's keys at STS. The file is read anew each time.
absl::StatusOr<Source> FromWebIdentity(const std::string& token_file) {
  ASSIGN_OR_RETURN(const AwsConfig config, LoadAwsConfig("sts"));
  const auto sts = std::make_shared<Aws::STS::STSClient>(
      std::make_shared<auth::AnonymousAWSCredentialsProvider>(), config);
  ASSIGN_OR_RETURN(const AwsProfile profile, AwsProfile::Read());
  const std::string role = profile.Setting("AWS_ROLE_ARN", "role_arn");
  const std::string session = profile.Setting("AWS_ROLE_SESSION_NAME", "role_session_name");
  const auto fetch = [sts, role, session, token_file]() -> absl::StatusOr<Keys> {
    ASSIGN_OR_RETURN(const std::string token, ReadToken(token_file));
    Aws::STS::Model::AssumeRoleWithWebIdentityRequest request;
    request.SetRoleArn(role);
    request.SetRoleSessionName(session.empty() ? "shardwell" : session);
    request.SetWebIdentityToken(token);
    const auto outcome = sts->AssumeRoleWithWebIdentity(request);
    if (!outcome.IsSuccess()) return StatusOfAwsError(outcome.GetError());
    const Aws::STS::Model::Credentials& issued = outcome.GetResult().GetCredentials();
    return Keys(issued.GetAccessKeyId(), issued.GetSecretAccessKey(), issued.GetSessionToken(),
                issued.GetExpiration());
  };
  return Source{"STS", fetch, absl::InfiniteDuration()};
}

// Returns the credentials endpoint that ECS and EKS Pod Identity offer to a container, if any.
std::optional<std::string> ContainerUrl() {
  if (std::string url = Environment("AWS_CONTAINER_CREDENTIALS_FULL_URI"); !url.empty()) return url;
  const std::string path = Environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  if (path.empty()) return std::nullopt;
  return absl::StrCat("http://", &auth::GeneralHTTPCredentialsProvider::AWS_ECS_CONTAINER_HOST[0],
                      path);
}

Source FromContainer(const std::string& url, AwsConfig config) {
  config.allowSystemProxy = false;
  const auto client = std::make_shared<Aws::Internal::ECSCredentialsClient>(
      config, "", url.c_str(), Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN").c_str());
  const auto provider = std::make_shared<auth::GeneralHTTPCredentialsProvider>(client);
  const std::string token_file = Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  return {"the container's endpoint", [client, provider, token_file]() -> absl::StatusOr<Keys> {
            if (!token_file.empty()) {
              ASSIGN_OR_RETURN(std::string token, ReadToken(token_file));
              client->SetToken(std::move(token));
            }
            return Ask(*provider);
          }};
}

// Returns the first source that the environment or the profile names, if there is one.
absl::StatusOr<std::optional<Source>> ConfiguredSource(const AwsConfig& config) {
  const auto fixed = [](const char* name, const Keys& keys) {
    return Source{name, [keys] { return keys; }};
  };
  const Keys environment_keys = auth::EnvironmentAWSCredentialsProvider().GetAWSCredentials();
  if (HasBothKeys(environment_keys)) return fixed("the environment", environment_keys);
  ASSIGN_OR_RETURN(const AwsProfile profile, AwsProfile::Read());
  const std::string token_file =
      profile.Setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
  if (!token_file.empty()) return FromWebIdentity(token_file);
  if (!environment_keys.IsEmpty()) {
    return Invalid("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not");
  }
  const Keys profile_keys(profile.Value("aws_access_key_id"),
                          profile.Value("aws_secret_access_key"),
                          profile.Value("aws_session_token"));
  if (HasBothKeys(profile_keys)) return fixed("the profile", profile_keys);
  if (const std::optional<std::string> url = ContainerUrl()) return FromContainer(*url, config);
  // The instance's role must not silently take the place of the identity that these name.
  for (const char* key : {"role_arn", "sso_account_id", "login_session"}) {
    if (profile.Value(key).empty()) continue;
    return Invalid("the AWS profile ", config.profileName, " has ", key,
                   ", which is not supported; use a profile that has keys or a credential_process");
  }
  if (!profile_keys.IsEmpty()) {
    return Invalid("the AWS profile ", config.profileName, " has only one of its two keys");
  }
  if (!Environment("AWS_PROFILE").empty() && profile.empty()) {
    return Invalid("there are no AWS credentials: AWS_PROFILE names ", config.profileName,
                   ", which neither the config file nor the credentials file has");
  }
  if (profile.Value("credential_process").empty()) return std::nullopt;
  const auto process = std::make_shared<auth::ProcessCredentialsProvider>();
  return Source{"the profile's credential_process", [process] { return Ask(*process); }};
}

// Asks the instance metadata service, or the server at AWS_EC2_METADATA_SERVICE_ENDPOINT. This uses
// the SDK's client and not its provider, which drops the keys' expiry.
Source FromInstanceRole(const AwsConfig& config) {
  AwsConfig::CredentialProviderConfiguration settings = config.credentialProviderConfig;
  settings.imdsConfig.disableImds = false;
  settings.imdsConfig.disableImdsV1 = config.disableImdsV1;
  Aws::Internal::InitEC2MetadataClient(settings);
  const auto client = Aws::Internal::GetEC2MetadataClient();
  // The client must not stay global, as aws_sdk.cc explains.
  Aws::Internal::CleanupEC2MetadataClient();
  const auto fetch = [client]() -> absl::StatusOr<Keys> {
    const Aws::Utils::Json::JsonValue answer(client->GetDefaultCredentialsSecurely());
    if (const std::string failure = TakeLastAwsHttpFailure(); !failure.empty()) {
      return absl::UnavailableError(failure);
    }
    if (!answer.WasParseSuccessful()) return Keys();
    const Aws::Utils::Json::JsonView fields = answer.View();
    return Keys(fields.GetString("AccessKeyId"), fields.GetString("SecretAccessKey"),
                fields.GetString("Token"),
                {fields.GetString("Expiration"), Aws::Utils::DateFormat::ISO_8601});
  };
  return {"the instance metadata service", fetch};
}

}  // namespace

absl::StatusOr<std::shared_ptr<AwsCredentials>> AwsCredentials::Open() {
  ASSIGN_OR_RETURN(const AwsConfig config, LoadAwsConfig(""));
  ASSIGN_OR_RETURN(std::optional<Source> source, ConfiguredSource(config));
  if (source) return std::make_shared<AwsCredentials>(*std::move(source));

  std::string why_no_role = "AWS_EC2_METADATA_DISABLED is set";
  if (!absl::EqualsIgnoreCase(Environment("AWS_EC2_METADATA_DISABLED"), "true")) {
    auto role = std::make_shared<AwsCredentials>(FromInstanceRole(config));
    const absl::Status status = role->Refresh();
    if (status.ok()) return role;
    why_no_role = status.message();
  }
  return Invalid(
      "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or an "
      "AWS_PROFILE that has keys, or give the pod or the instance a role (",
      why_no_role, ")");
}

absl::Status AwsCredentials::Refresh() {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  if (now >= fetch_at_) {
    absl::StatusOr<Keys> fresh = source_.fetch();
    if (fresh.ok() && !HasBothKeys(*fresh)) fresh = absl::UnknownError("the answer has no keys");
    if (fresh.ok()) {
      keys_ = *std::move(fresh);
      last_fetch_status_ = absl::OkStatus();
    } else {
      // The code is replaced, because the store's callers would take NOT_FOUND for a missing shard.
      last_fetch_status_ = absl::FailedPreconditionError(absl::StrCat(
          "getting AWS credentials from ", source_.name, ": ", fresh.status().message()));
    }
    const absl::Duration left = absl::FromUnixMillis(keys_.GetExpiration().Millis()) - now;
    if (!keys_.IsEmpty()) fetch_at_ = now + std::min(left / 2, source_.max_age);
    if (!last_fetch_status_.ok() || keys_.IsExpired()) {
      fetch_at_ = std::max(fetch_at_, absl::Now() + kRetryDelay);
    }
  }
  return keys_.IsExpiredOrEmpty() ? last_fetch_status_ : absl::OkStatus();
}

Keys AwsCredentials::GetAWSCredentials() {
  const absl::MutexLock lock(mutex_);
  return keys_;
}

}  // namespace shardwell

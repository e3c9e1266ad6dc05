// Reads AWS's environment variables and profile files, and fetches temporary credentials.
#include "cache_store/objects/aws_settings.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/net/url.h"
#include "base/status.h"
#include "base/utf8.h"
#include "cache_store/objects/aws_xml.h"

namespace shardwell {
namespace {

// The limit on a settings file, a token file, or a response with credentials.
constexpr size_t kMaxInputBytes = size_t{1} << 20;
constexpr int kStallSeconds = 15;
constexpr int kMaxAttemptsLimit = 20;
constexpr int kHttpOk = 200;
// A failed fetch is not repeated for this long, so that a wrong role does not cause a request for
// every shard.
constexpr absl::Duration kRetryDelay = absl::Seconds(2);

// The keys and values of one AWS profile.
using Profile = std::map<std::string, std::string>;

// Returns the first value that is not empty, or an empty string.
std::string FirstNonEmpty(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if(values, [](const auto& v) { return !v.empty(); });
  return found == values.end() ? "" : *found;
}

// Adds the keys of one section of an INI file, which need not exist.
absl::Status ReadSection(const std::string& path, std::string_view section, Profile& profile) {
  if (!Exists(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxInputBytes));
  bool in_section = false;
  for (std::string_view line : absl::StrSplit(WithoutByteOrderMark(text), '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, "[")) {
      in_section = absl::StripAsciiWhitespace(line.substr(0, line.find(']'))) == section;
    } else if (const size_t equals = line.find('=');
               in_section && equals != std::string_view::npos) {
      profile[absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)))] =
          absl::StripAsciiWhitespace(line.substr(equals + 1));
    }
  }
  return absl::OkStatus();
}

// Reads the profile that AWS_PROFILE names. The credentials file overrides the config file.
absl::StatusOr<Profile> ReadProfile() {
  const std::string name = FirstNonEmpty({Environment("AWS_PROFILE"), "default"});
  const std::string folder = HomeDirectory() + "/.aws/";
  Profile profile;
  RETURN_IF_ERROR(ReadSection(FirstNonEmpty({Environment("AWS_CONFIG_FILE"), folder + "config"}),
                              name == "default" ? name : "profile " + name, profile));
  RETURN_IF_ERROR(ReadSection(
      FirstNonEmpty({Environment("AWS_SHARED_CREDENTIALS_FILE"), folder + "credentials"}), name,
      profile));
  return profile;
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  const absl::StatusOr<std::string> token = ReadFile(path, kMaxInputBytes);
  // The code is changed because the store's callers would take NOT_FOUND for a missing shard.
  if (!token.ok()) return absl::FailedPreconditionError(token.status().message());
  return std::string(absl::StripAsciiWhitespace(*token));
}

// Checks that fetched credentials have both keys, and sets their expiry from an RFC 3339 time.
absl::StatusOr<AwsCredentials> WithExpiry(AwsCredentials credentials, const std::string& expiry) {
  if (credentials.access_key.empty() || credentials.secret_key.empty() ||
      !absl::ParseTime(absl::RFC3339_full, expiry, &credentials.expires, nullptr)) {
    return absl::FailedPreconditionError("the answer has no keys, or no expiry");
  }
  return credentials;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AwsSettings>> AwsSettings::Load() {
  ASSIGN_OR_RETURN(Profile profile, ReadProfile());
  std::unique_ptr<AwsSettings> self(new AwsSettings());
  self->region_ = FirstNonEmpty({Environment("AWS_REGION"), Environment("AWS_DEFAULT_REGION"),
                                 profile["region"], "us-east-1"});
  self->ca_bundle_ = FirstNonEmpty({Environment("AWS_CA_BUNDLE"), profile["ca_bundle"]});
  const std::string endpoint =
      FirstNonEmpty({Environment("AWS_ENDPOINT_URL_S3"), Environment("AWS_ENDPOINT_URL"),
                     profile["endpoint_url"]});
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
    return Invalid("AWS_ENDPOINT_URL ", endpoint, " must start with https:// or http://");
  }
  self->endpoint_ = absl::StripSuffix(endpoint, "/");
  const std::string attempts =
      FirstNonEmpty({Environment("AWS_MAX_ATTEMPTS"), profile["max_attempts"], "3"});
  int& count = self->max_attempts_;
  if (!absl::SimpleAtoi(attempts, &count) || count < 1 || count > kMaxAttemptsLimit) {
    return Invalid("AWS_MAX_ATTEMPTS ", attempts, " must be 1 to ", kMaxAttemptsLimit);
  }

  AwsCredentials static_keys{Environment("AWS_ACCESS_KEY_ID"), Environment("AWS_SECRET_ACCESS_KEY"),
                             Environment("AWS_SESSION_TOKEN")};
  const bool has_web_identity = !Environment("AWS_WEB_IDENTITY_TOKEN_FILE").empty();
  if (static_keys.access_key.empty() && !has_web_identity) {
    static_keys = {profile["aws_access_key_id"], profile["aws_secret_access_key"],
                   profile["aws_session_token"]};
  }
  if (!static_keys.access_key.empty() && !static_keys.secret_key.empty()) {
    self->fetch_credentials_ = [static_keys] { return static_keys; };
  } else if (has_web_identity) {
    self->fetch_credentials_ = std::bind_front(&AwsSettings::FetchFromWebIdentity, self.get());
  } else if (!FirstNonEmpty({Environment("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
                             Environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")})
                  .empty()) {
    self->fetch_credentials_ = std::bind_front(&AwsSettings::FetchFromContainer, self.get());
  } else {
    return Invalid(
        "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or an "
        "AWS_PROFILE that has keys, or give the pod a role");
  }
  return self;
}

std::string AwsSettings::HostOf(std::string_view service) const {
  return absl::StrCat(service, ".", region_, ".amazonaws.com",
                      region_.starts_with("cn-") ? ".cn" : "");
}

void AwsSettings::Prepare(CURL* handle, const std::string& url) const {
  PrepareCurl(handle, url, kStallSeconds);
  if (!ca_bundle_.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, ca_bundle_.c_str());
}

absl::StatusOr<AwsCredentials> AwsSettings::Credentials() {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  if (now >= renew_at_) {
    absl::StatusOr<AwsCredentials> fresh = fetch_credentials_();
    last_fetch_status_ = Annotate(fresh.status(), "getting AWS credentials");
    if (fresh.ok()) credentials_ = *std::move(fresh);
    renew_at_ = std::max(now + (credentials_.expires - now) / 2,
                         last_fetch_status_.ok() ? now : absl::Now() + kRetryDelay);
  }
  if (!last_fetch_status_.ok() && now >= credentials_.expires) return last_fetch_status_;
  return credentials_;
}

absl::StatusOr<AwsCredentials> AwsSettings::FetchFromWebIdentity() const {
  ASSIGN_OR_RETURN(const std::string token, ReadToken(Environment("AWS_WEB_IDENTITY_TOKEN_FILE")));
  const std::string form =
      absl::StrCat("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=",
                   UrlEscape(Environment("AWS_ROLE_ARN")), "&RoleSessionName=",
                   UrlEscape(FirstNonEmpty({Environment("AWS_ROLE_SESSION_NAME"), "shardwell"})),
                   "&WebIdentityToken=", UrlEscape(token));
  const Curl curl(curl_easy_init());
  Prepare(curl.get(), FirstNonEmpty({Environment("AWS_ENDPOINT_URL_STS"),
                                     Environment("AWS_ENDPOINT_URL"), "https://" + HostOf("sts")}));
  curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, form.c_str());
  ASSIGN_OR_RETURN(const std::string xml, FetchBody(curl.get(), {}, kMaxInputBytes));
  if (const int code = StatusCode(curl.get()); code != kHttpOk) {
    return absl::UnavailableError(absl::StrCat("HTTP ", code, " ", XmlText(xml, "Message")));
  }
  return WithExpiry(
      {XmlText(xml, "AccessKeyId"), XmlText(xml, "SecretAccessKey"), XmlText(xml, "SessionToken")},
      XmlText(xml, "Expiration"));
}

absl::StatusOr<AwsCredentials> AwsSettings::FetchFromContainer() const {
  std::string token = Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN");
  if (const std::string file = Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
      !file.empty()) {
    ASSIGN_OR_RETURN(token, ReadToken(file));
  }
  const Curl curl(curl_easy_init());
  Prepare(curl.get(), FirstNonEmpty({Environment("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
                                     "http://169.254.170.2" +
                                         Environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")}));
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  ASSIGN_OR_RETURN(const std::string text,
                   FetchBody(curl.get(), {"Authorization: " + token}, kMaxInputBytes));
  if (const int code = StatusCode(curl.get()); code != kHttpOk) {
    return absl::UnavailableError(absl::StrCat("HTTP ", code));
  }
  // A parse error is discarded, because its message could quote the secret.
  const Json json = ParseJson(text).value_or(Json());
  const auto field = [&json](std::string_view key) {
    const Json* value = Find(json, key);
    return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
  };
  return WithExpiry({field("AccessKeyId"), field("SecretAccessKey"), field("Token")},
                    field("Expiration"));
}

}  // namespace shardwell

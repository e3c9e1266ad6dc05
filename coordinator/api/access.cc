// Loads the API keys, TLS files and allowed origins, and checks requests against them.
#include "coordinator/api/access.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// The values of --ssl-cert-reqs, which are those of Python's ssl.VerifyMode.
constexpr int kCertNone = 0;
constexpr int kCertOptional = 1;
constexpr int kCertRequired = 2;

}  // namespace

absl::StatusOr<Access> Access::Load(const AccessOptions& options) {
  Access access;
  RETURN_IF_ERROR(access.LoadKeys(options.api_keys));
  RETURN_IF_ERROR(access.LoadTls(options));
  const absl::StatusOr<Json> origins = ParseJson(options.allowed_origins);
  if (!origins.ok() || !origins->is_array() ||
      !std::ranges::all_of(origins->get_array(), &Json::is_string)) {
    return Invalid(
        R"(--allowed-origins must be a JSON list, like ["https://example.com"] or ["*"])");
  }
  for (const Json& origin : origins->get_array()) access.origins_.emplace_back(origin.get_string());
  return access;
}

// An empty key is an error: it is most likely a secret that was not set, and must not leave the
// server open.
absl::Status Access::LoadKeys(std::vector<std::string> keys) {
  const char* source = "--api-key";
  for (const char* variable : {"SHARDWELL_API_KEY", "VLLM_API_KEY"}) {
    if (const char* key = std::getenv(variable); keys.empty() && key != nullptr) {
      keys.emplace_back(key);
      source = variable;
    }
  }
  for (std::string& key : keys) {
    absl::StripAsciiWhitespace(&key);
    if (key.empty() || !std::ranges::all_of(key, absl::ascii_isprint)) {
      return Invalid(source, ": a key must be printable ASCII, and not empty");
    }
    key_digests_.push_back(Sha256().Update(key).Finish());
  }
  return absl::OkStatus();
}

absl::Status Access::LoadTls(const AccessOptions& options) {
  tls_ = options.ssl;
  // Without --ssl-keyfile, the certificate's file holds the key too.
  if (tls_.key.empty()) tls_.key = tls_.cert;
  RETURN_IF_ERROR(CheckTlsFiles(tls_, {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"}));
  if (tls_.cert.empty() && !tls_.ca.empty()) return Invalid("--ssl-ca-certs needs --ssl-certfile");
  if (options.ssl_cert_reqs == kCertRequired && tls_.ca.empty())
    return Invalid("--ssl-cert-reqs 2 needs --ssl-ca-certs");
  if (options.ssl_cert_reqs == kCertNone || options.ssl_cert_reqs == kCertOptional) tls_.ca.clear();
  return absl::OkStatus();
}

bool Access::IsKey(std::string_view key) const {
  const Digest given = Sha256().Update(absl::StripAsciiWhitespace(key)).Finish();
  return std::ranges::any_of(key_digests_, [&given](const Digest& digest) {
    return CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0;
  });
}

absl::Status Access::Check(std::string_view authorization, std::string_view x_api_key) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (key_digests_.empty() || IsKey(x_api_key)) return absl::OkStatus();
  if (absl::StartsWithIgnoreCase(authorization, kScheme) &&
      IsKey(authorization.substr(kScheme.size()))) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the API key is missing or wrong; send `authorization: Bearer KEY`");
}

bool Access::AllowsOrigin(std::string_view origin) const {
  return std::ranges::any_of(origins_, [origin](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  });
}

}  // namespace shardwell

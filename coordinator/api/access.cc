// Loads the API keys, TLS files and allowed origins, and checks requests against them.
#include "coordinator/api/access.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/host.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// The values of --ssl-cert-reqs, which are those of Python's ssl.VerifyMode.
constexpr int kCertNone = 0;
constexpr int kCertOptional = 1;
constexpr int kCertRequired = 2;

// Returns the value of a Host header without its port.
std::string HostWithoutPort(std::string_view value) {
  const size_t colon = value.rfind(':');
  return absl::AsciiStrToLower(value.ends_with(']') ? value : value.substr(0, colon));
}

// Listening on loopback does not keep out a web page in this host's browser, or the clients of a
// proxy on this host. A browser puts Origin on every POST, even that of a form, and no page can
// remove it. A page whose own name has been made to resolve to loopback sends that name as Host.
absl::Status CheckComesFromLocalProgram(HeaderLookup header) {
  const auto deny = [](std::string_view why) {
    return absl::PermissionDeniedError(absl::StrCat(
        "without --admin-api-key, only a program on the server's own host may make administrative "
        "calls, and this one ",
        why));
  };
  if (!header("origin").empty()) return deny("comes from a web page");
  if (!header("forwarded").empty() || !header("x-forwarded-for").empty())
    return deny("comes through a proxy");
  if (const std::string host = header("host"); !host.empty() && !IsLoopback(HostWithoutPort(host)))
    return deny("is not addressed to localhost or a loopback address");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Access> Access::Load(const AccessOptions& options, const std::string& host) {
  Access access;
  ASSIGN_OR_RETURN(access.api_keys_, KeySet::Load(options.api_keys, "--api-key", kApiKeyVariables));
  RETURN_IF_ERROR(access.LoadAdminKeys(options, host));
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

absl::Status Access::LoadAdminKeys(const AccessOptions& options, const std::string& host) {
  serves_admin_calls_ = options.enable_admin_api;
  ASSIGN_OR_RETURN(admin_keys_,
                   KeySet::Load(options.admin_api_keys, "--admin-api-key", kAdminKeyVariables));
  if (admin_keys_.SharesKeyWith(api_keys_)) {
    return Invalid(
        "--admin-api-key: an admin key is also an API key, so any client could make "
        "administrative calls; choose a key of its own");
  }
  if (serves_admin_calls_ && admin_keys_.empty() && !IsLoopback(host)) {
    return Invalid("--enable-admin-api needs a key of its own, since --host ", host,
                   " is not a loopback address; set $SHARDWELL_ADMIN_API_KEY or --admin-api-key");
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

absl::Status Access::Check(std::string_view authorization, std::string_view x_api_key) const {
  if (api_keys_.empty() || api_keys_.IsPresented(authorization, x_api_key)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "the API key is missing or wrong; send `authorization: Bearer KEY`");
}

absl::Status Access::CheckAdmin(HeaderLookup header) const {
  if (!serves_admin_calls_) {
    return absl::PermissionDeniedError(
        "administrative calls are off; start the server with --enable-admin-api");
  }
  const std::string authorization = header("authorization");
  const std::string x_api_key = header("x-api-key");
  if (admin_keys_.empty()) {
    RETURN_IF_ERROR(CheckComesFromLocalProgram(header));
    return Annotate(Check(authorization, x_api_key), "this server has an API key and no admin key");
  }
  if (admin_keys_.IsPresented(authorization, x_api_key)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "the admin key is missing or wrong; send the server's --admin-api-key as `authorization: "
      "Bearer KEY`");
}

bool Access::AllowsOrigin(std::string_view origin) const {
  return std::ranges::any_of(origins_, [origin](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  });
}

}  // namespace shardwell

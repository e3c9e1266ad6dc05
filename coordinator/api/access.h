// Decides which clients the HTTP and gRPC front ends let in: API keys, admin keys, TLS and CORS.
#ifndef SHARDWELL_COORDINATOR_API_ACCESS_H_
#define SHARDWELL_COORDINATOR_API_ACCESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/net/tls.h"
#include "coordinator/api/key_set.h"

namespace shardwell {

// The flags --api-key, --ssl-*, --allowed-origins, --enable-admin-api and --admin-api-key.
struct AccessOptions {
  // If this is empty, the key is $SHARDWELL_API_KEY or else $VLLM_API_KEY, if one is set.
  std::vector<std::string> api_keys;
  TlsFiles ssl;
  // Whether clients must show a certificate, numbered as in Python's ssl module: 0 and 1 mean no,
  // and 2 means yes. The default, -1, means yes if `ssl.ca` is given.
  int ssl_cert_reqs = -1;
  // A JSON list of origins, in which "*" allows any.
  std::string allowed_origins = "[]";
  // Whether administrative calls are served.
  bool enable_admin_api = false;
  // The keys for those calls. If this is empty, the key is $SHARDWELL_ADMIN_API_KEY, if that is
  // set.
  std::vector<std::string> admin_api_keys;
};

// Returns the value of a call's header, given its name in lower case, or "" if it has none.
using HeaderLookup = absl::FunctionRef<std::string(const std::string&)>;

// The rules of access, checked and ready to apply. It is thread-safe.
class Access {
 public:
  // Checks the options and their TLS files, for a server that listens on `host`. An error names the
  // flag.
  static absl::StatusOr<Access> Load(const AccessOptions& options, const std::string& host);

  // Checks that the value of the header Authorization or X-Api-Key holds one of the API keys. Any
  // values pass if there are no keys. An error is UNAUTHENTICATED.
  absl::Status Check(std::string_view authorization, std::string_view x_api_key = "") const;
  // The gate of every administrative call. It checks that such calls are on, and that this one has
  // an admin key. A server without one listens only on loopback, and then the call must come
  // straight from a program on this host, and pass Check. An error is PERMISSION_DENIED or
  // UNAUTHENTICATED.
  absl::Status CheckAdmin(HeaderLookup header) const;
  bool serves_admin_calls() const { return serves_admin_calls_; }
  // Returns whether a web page from `origin` may call the server.
  bool AllowsOrigin(std::string_view origin) const;

  // Returns whether clients need an API key or a certificate.
  bool authenticates() const { return !api_keys_.empty() || !tls_.ca.empty(); }
  // Returns the server's TLS files, which are empty if it does not use TLS.
  const TlsFiles& tls() const { return tls_; }

 private:
  absl::Status LoadAdminKeys(const AccessOptions& options, const std::string& host);
  absl::Status LoadTls(const AccessOptions& options);

  KeySet api_keys_;
  KeySet admin_keys_;
  bool serves_admin_calls_ = false;
  TlsFiles tls_;
  std::vector<std::string> origins_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ACCESS_H_

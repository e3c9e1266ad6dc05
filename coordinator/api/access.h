// Decides which clients the HTTP and gRPC front ends let in: API keys, TLS and CORS.
#ifndef SHARDWELL_COORDINATOR_API_ACCESS_H_
#define SHARDWELL_COORDINATOR_API_ACCESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/net/tls.h"
#include "base/sha256.h"

namespace shardwell {

// The flags --api-key, --ssl-* and --allowed-origins.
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

// The rules of access, checked and ready to apply. It is thread-safe.
class Access {
 public:
  // Checks the options and their TLS files. An error names the flag.
  static absl::StatusOr<Access> Load(const AccessOptions& options);

  // Checks that the value of the header Authorization or X-Api-Key holds one of the API keys. Any
  // values pass if there are no keys. An error is UNAUTHENTICATED.
  absl::Status Check(std::string_view authorization, std::string_view x_api_key = "") const;
  // Returns whether a web page from `origin` may call the server.
  bool AllowsOrigin(std::string_view origin) const;

  // Returns whether clients need an API key or a certificate.
  bool authenticates() const { return !key_digests_.empty() || !tls_.ca.empty(); }
  // Returns the server's TLS files, which are empty if it does not use TLS.
  const TlsFiles& tls() const { return tls_; }

 private:
  bool IsKey(std::string_view key) const;
  absl::Status LoadKeys(std::vector<std::string> keys);
  absl::Status LoadTls(const AccessOptions& options);

  // Keys are compared by digest, so that the time taken reveals nothing of them.
  std::vector<Digest> key_digests_;
  TlsFiles tls_;
  std::vector<std::string> origins_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ACCESS_H_

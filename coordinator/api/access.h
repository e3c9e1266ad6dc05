// Which clients the two front ends let in.
#ifndef SHARDWELL_COORDINATOR_API_ACCESS_H_
#define SHARDWELL_COORDINATOR_API_ACCESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/net/tls.h"
#include "base/sha256.h"

namespace shardwell {

// The flags of the same names.
struct AccessOptions {
  std::vector<std::string> api_keys;  // If empty, $SHARDWELL_API_KEY or $VLLM_API_KEY, if set.
  TlsFiles ssl;
  int ssl_cert_reqs = -1;  // -1 for 2 if there is an authority.
  std::string allowed_origins = "[]";
};

// Thread-safe.
class Access {
 public:
  static absl::StatusOr<Access> Load(const AccessOptions& options);

  // Takes the value of an Authorization header. An error is UNAUTHENTICATED.
  absl::Status Check(std::string_view authorization) const;
  // Whether a web page from `origin` may call the server.
  bool Allows(std::string_view origin) const;

  bool authenticates() const { return !key_digests_.empty() || !tls_.ca.empty(); }
  // Empty for no TLS.
  const TlsFiles& tls() const { return tls_; }

 private:
  absl::Status LoadKeys(std::vector<std::string> keys);
  absl::Status LoadTls(const AccessOptions& options);

  std::vector<Digest> key_digests_;
  TlsFiles tls_;
  std::vector<std::string> origins_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ACCESS_H_

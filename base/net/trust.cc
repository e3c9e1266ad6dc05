// Loads the join token and the cluster's TLS files. Only the token's digest is kept and sent.
#include "base/net/trust.h"

#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <openssl/crypto.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/host.h"
#include "base/net/tls.h"
#include "base/sha256.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr char kTokenHeader[] = "shardwell-token";
constexpr char kTokenVariable[] = "SHARDWELL_CLUSTER_TOKEN";
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxFileBytes = 1 << 20;

// Returns the hex digest of the token in the file at `path`, or else in the environment. It is
// empty if there is no token.
absl::StatusOr<std::string> ReadTokenDigest(const std::string& path) {
  const char* variable = std::getenv(kTokenVariable);
  if (path.empty() && variable == nullptr) return "";
  const std::string_view source = path.empty() ? kTokenVariable : "--cluster-token-file";
  const absl::StatusOr<std::string> text = path.empty() ? variable : ReadFile(path, kMaxFileBytes);
  RETURN_IF_ERROR(Annotate(text.status(), source));
  const std::string_view token = absl::StripAsciiWhitespace(*text);
  if (token.size() < kMinTokenBytes) {
    return Invalid(source, ": a token needs at least ", kMinTokenBytes,
                   " characters; `openssl rand -hex 32` makes one");
  }
  return ToHex(Sha256().Field("token", token).Finish());
}

}  // namespace

Trust::Trust()
    : channel_(grpc::InsecureChannelCredentials()), server_(grpc::InsecureServerCredentials()) {}

absl::StatusOr<Trust> Trust::Load(const TrustOptions& options) {
  Trust trust;
  ASSIGN_OR_RETURN(trust.token_digest_, ReadTokenDigest(options.token_file));
  const bool tls = !(options.tls_cert + options.tls_key + options.tls_ca).empty();
  if (tls) RETURN_IF_ERROR(trust.LoadTls(options));
  trust.may_listen_beyond_loopback_ = tls || !trust.token_digest_.empty() || options.allow_insecure;
  return trust;
}

absl::Status Trust::LoadTls(const TrustOptions& options) {
  const TlsFiles files{options.tls_cert, options.tls_key, options.tls_ca};
  if (files.cert.empty() || files.key.empty() || files.ca.empty()) {
    return Invalid(
        "mutual TLS needs all of --cluster-tls-cert, --cluster-tls-key and --cluster-tls-ca");
  }
  RETURN_IF_ERROR(
      CheckTlsFiles(files, {"--cluster-tls-cert", "--cluster-tls-key", "--cluster-tls-ca"}));
  server_ = MakeTlsServerCredentials(files);
  channel_ = MakeTlsChannelCredentials(files, /*check_name=*/false);
  return absl::OkStatus();
}

absl::Status Trust::CheckListener(const std::string& host, bool allowed) const {
  if (may_listen_beyond_loopback_ || allowed || IsLoopback(host)) return absl::OkStatus();
  return Invalid("anyone who can reach ", host,
                 " could join the cluster and read its prompts; give --cluster-token-file or the "
                 "--cluster-tls-* flags, or else --allow-insecure-cluster");
}

void Trust::Sign(grpc::ClientContext& call) const {
  if (!token_digest_.empty()) call.AddMetadata(kTokenHeader, token_digest_);
}

absl::Status Trust::Check(const grpc::ServerContext& call) const {
  if (token_digest_.empty()) return absl::OkStatus();
  const auto given = call.client_metadata().find(kTokenHeader);
  if (given != call.client_metadata().end() && given->second.size() == token_digest_.size() &&
      CRYPTO_memcmp(given->second.data(), token_digest_.data(), token_digest_.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(absl::StrCat(
      "the join token is missing or wrong; give the cluster's in --cluster-token-file or ",
      kTokenVariable));
}

}  // namespace shardwell

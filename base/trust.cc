#include "base/trust.h"

#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server_context.h>
#include <openssl/crypto.h>
#include <openssl/pem.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/host.h"
#include "base/sha256.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr char kTokenHeader[] = "shardwell-token";
constexpr char kTokenVariable[] = "SHARDWELL_CLUSTER_TOKEN";
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxFileBytes = 1 << 20;
constexpr unsigned kRereadSeconds = 60;

// Empty if there is no token.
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

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
absl::StatusOr<Owned<T>> ReadPem(std::string_view flag, const std::string& path,
                                 T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                                 void (*release)(T*)) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxFileBytes);
  RETURN_IF_ERROR(Annotate(text.status(), flag));
  const Owned<BIO> input(BIO_new_mem_buf(text->data(), static_cast<int>(text->size())), BIO_vfree);
  char no_password[] = "";
  Owned<T> parsed(parse(input.get(), nullptr, nullptr, no_password), release);
  if (parsed == nullptr) return Invalid(flag, ": ", path, " does not hold one, as unencrypted PEM");
  return parsed;
}

// gRPC would only log these faults, and fail every handshake.
absl::Status CheckTlsFiles(const TrustOptions& options) {
  if (options.tls_cert.empty() || options.tls_key.empty() || options.tls_ca.empty()) {
    return Invalid(
        "mutual TLS needs all of --cluster-tls-cert, --cluster-tls-key and --cluster-tls-ca");
  }
  ASSIGN_OR_RETURN(const auto certificate,
                   ReadPem("--cluster-tls-cert", options.tls_cert, PEM_read_bio_X509, X509_free));
  ASSIGN_OR_RETURN(const auto key, ReadPem("--cluster-tls-key", options.tls_key,
                                           PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return Invalid("--cluster-tls-key is not the key of --cluster-tls-cert");
  }
  return ReadPem("--cluster-tls-ca", options.tls_ca, PEM_read_bio_X509, X509_free).status();
}

}  // namespace

Trust::Trust()
    : channel_(grpc::InsecureChannelCredentials()), server_(grpc::InsecureServerCredentials()) {}

absl::StatusOr<Trust> Trust::Load(const TrustOptions& options) {
  Trust trust;
  ASSIGN_OR_RETURN(trust.token_digest_, ReadTokenDigest(options.token_file));
  const bool tls = !(options.tls_cert + options.tls_key + options.tls_ca).empty();
  if (tls) RETURN_IF_ERROR(trust.LoadTls(options));
  trust.may_listen_ = tls || !trust.token_digest_.empty() || options.allow_insecure;
  return trust;
}

absl::Status Trust::LoadTls(const TrustOptions& options) {
  namespace tls = grpc::experimental;
  RETURN_IF_ERROR(CheckTlsFiles(options));
  const auto files = std::make_shared<tls::FileWatcherCertificateProvider>(
      options.tls_key, options.tls_cert, options.tls_ca, kRereadSeconds);
  tls::TlsServerCredentialsOptions server(files);
  server.watch_root_certs();
  server.watch_identity_key_cert_pairs();
  server.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  server_ = tls::TlsServerCredentials(server);

  tls::TlsChannelCredentialsOptions channel;
  channel.set_certificate_provider(files);
  channel.watch_root_certs();
  channel.watch_identity_key_cert_pairs();
  // The chain is still verified. These two only leave out the name.
  channel.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
  channel.set_check_call_host(false);
  channel_ = tls::TlsCredentials(channel);
  return absl::OkStatus();
}

absl::Status Trust::CheckListener(const std::string& host, bool allowed) const {
  if (may_listen_ || allowed || IsLoopback(host)) return absl::OkStatus();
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

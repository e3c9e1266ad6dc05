// Checks PEM files with OpenSSL, and hands them to gRPC's file watcher.
#include "base/net/tls.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/pem.h>

#include "base/file.h"
#include "base/status.h"

namespace shardwell {
namespace {

namespace tls = grpc::experimental;

constexpr size_t kMaxFileBytes = 1 << 20;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Reads the first object of one kind from a PEM file. `parse` and `release` are OpenSSL's functions
// for that kind, and errors name `flag`.
template <typename T>
absl::StatusOr<Owned<T>> ReadPem(std::string_view flag, const std::string& path,
                                 T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                                 void (*release)(T*)) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxFileBytes);
  RETURN_IF_ERROR(Annotate(text.status(), flag));
  const Owned<BIO> input(BIO_new_mem_buf(text->data(), static_cast<int>(text->size())), BIO_vfree);
  // An empty password keeps OpenSSL from asking for one on the terminal.
  char no_password[] = "";
  Owned<T> parsed(parse(input.get(), nullptr, nullptr, no_password), release);
  if (parsed == nullptr) return Invalid(flag, ": ", path, " does not hold one, as unencrypted PEM");
  return parsed;
}

// Makes `options` take its certificates from `files`, and reload them periodically.
void WatchFiles(const TlsFiles& files, tls::TlsCredentialsOptions& options) {
  if (files.empty()) return;
  options.set_certificate_provider(std::make_shared<tls::FileWatcherCertificateProvider>(
      files.key, files.cert, files.ca, kTlsRereadSeconds));
  if (!files.ca.empty()) options.watch_root_certs();
  if (!files.cert.empty()) options.watch_identity_key_cert_pairs();
}

}  // namespace

absl::Status CheckTlsFiles(const TlsFiles& files, const TlsFiles& flags) {
  if (files.cert.empty() != files.key.empty()) {
    return Invalid("give both ", flags.cert, " and ", flags.key);
  }
  if (!files.cert.empty()) {
    ASSIGN_OR_RETURN(const auto certificate,
                     ReadPem(flags.cert, files.cert, PEM_read_bio_X509, X509_free));
    ASSIGN_OR_RETURN(const auto key,
                     ReadPem(flags.key, files.key, PEM_read_bio_PrivateKey, EVP_PKEY_free));
    if (X509_check_private_key(certificate.get(), key.get()) != 1) {
      return Invalid(flags.key, " is not the key of ", flags.cert);
    }
  }
  if (files.ca.empty()) return absl::OkStatus();
  return ReadPem(flags.ca, files.ca, PEM_read_bio_X509, X509_free).status();
}

std::shared_ptr<grpc::ServerCredentials> MakeTlsServerCredentials(const TlsFiles& files) {
  tls::TlsServerCredentialsOptions options(nullptr);
  WatchFiles(files, options);
  options.set_cert_request_type(files.ca.empty()
                                    ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return tls::TlsServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> MakeTlsChannelCredentials(const TlsFiles& files,
                                                                    bool check_name) {
  tls::TlsChannelCredentialsOptions options;
  WatchFiles(files, options);
  if (!check_name) {
    // This skips only the check of the name. The certificate's chain is still verified.
    options.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
    options.set_check_call_host(false);
  }
  return tls::TlsCredentials(options);
}

}  // namespace shardwell

// Looks for the CA bundle in the environment, and then where each Linux distribution keeps it.
#include "base/net/ca_bundle.h"

#include "base/file.h"

namespace shardwell {
namespace {

constexpr const char* kSystemCaBundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",                   // RHEL, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",                                  // Alpine
};

}  // namespace

std::string CaBundlePath() {
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (std::string path = Environment(name); !path.empty()) return path;
  }
  for (const char* path : kSystemCaBundles) {
    if (Exists(path)) return path;
  }
  return "";
}

}  // namespace shardwell

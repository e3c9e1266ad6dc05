// Makes gRPC's TLS credentials from PEM files, which are read again every minute.
#ifndef SHARDWELL_BASE_NET_TLS_H_
#define SHARDWELL_BASE_NET_TLS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace shardwell {

inline constexpr unsigned kTlsRereadSeconds = 60;

// The paths of a certificate, its private key, and a CA bundle for verifying the peer. Each may be
// empty, but a certificate comes with its key.
struct TlsFiles {
  std::string cert;
  std::string key;
  std::string ca;

  bool empty() const { return cert.empty() && key.empty() && ca.empty(); }
};

// Checks that the files can be parsed, and that the key belongs to the certificate. gRPC would only
// log such faults, and fail every handshake. `flags` has the name of each file's flag, for errors.
absl::Status CheckTlsFiles(const TlsFiles& files, const TlsFiles& flags);

// Returns a server's credentials. If `files.ca` is set, clients must show a certificate that it
// verifies.
std::shared_ptr<grpc::ServerCredentials> MakeTlsServerCredentials(const TlsFiles& files);

// Returns a client's credentials. Without `files.ca`, the system's CAs are trusted. `check_name`
// says whether the server's certificate must match its host name.
std::shared_ptr<grpc::ChannelCredentials> MakeTlsChannelCredentials(const TlsFiles& files,
                                                                    bool check_name);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_TLS_H_

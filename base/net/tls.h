// gRPC's TLS, from PEM files that are read again every minute.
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

// Each may be empty, but a certificate comes with its key.
struct TlsFiles {
  std::string cert;
  std::string key;
  std::string ca;

  bool empty() const { return cert.empty() && key.empty() && ca.empty(); }
};

// gRPC would only log these faults, and fail every handshake. `flags` name the files in errors.
absl::Status CheckTlsFiles(const TlsFiles& files, const TlsFiles& flags);

// With an authority, clients must show a certificate from it.
std::shared_ptr<grpc::ServerCredentials> TlsServer(const TlsFiles& files);

// Without an authority, the system's are trusted.
std::shared_ptr<grpc::ChannelCredentials> TlsChannel(const TlsFiles& files, bool check_name);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_TLS_H_

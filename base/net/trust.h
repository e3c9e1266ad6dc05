// Authenticates the processes of a cluster to each other.
#ifndef SHARDWELL_BASE_NET_TRUST_H_
#define SHARDWELL_BASE_NET_TRUST_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class ChannelCredentials;
class ClientContext;
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace shardwell {

// The --cluster-* flags of the same names.
struct TrustOptions {
  // If this is empty, the token is $SHARDWELL_CLUSTER_TOKEN, if that is set.
  std::string token_file;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  bool allow_insecure = false;
};

// The credentials of a cluster's process: a join token, mutual TLS, both or neither. Under TLS, any
// peer with a certificate from the cluster's CA is a member. Names are not checked, since ranks
// find each other by IP address. It is thread-safe.
class Trust {
 public:
  // Makes a Trust with no token and no TLS, which lets in anyone.
  Trust();
  // Reads the token and checks the TLS files. An error names the flag.
  static absl::StatusOr<Trust> Load(const TrustOptions& options);

  // Refuses to listen on `host` if it is not loopback and there is neither a token nor TLS.
  // `allowed` or --allow-insecure-cluster overrides that.
  absl::Status CheckListener(const std::string& host, bool allowed = false) const;

  // Adds the digest of the join token, if there is one, to an outgoing call.
  void Sign(grpc::ClientContext& call) const;
  // Checks the join token of an incoming call, if the cluster has one. An error is UNAUTHENTICATED.
  absl::Status Check(const grpc::ServerContext& call) const;

  // These return the credentials for outgoing channels and for servers.
  const std::shared_ptr<grpc::ChannelCredentials>& channel() const { return channel_; }
  const std::shared_ptr<grpc::ServerCredentials>& server() const { return server_; }

 private:
  absl::Status LoadTls(const TrustOptions& options);

  std::string token_digest_;
  bool may_listen_beyond_loopback_ = false;
  std::shared_ptr<grpc::ChannelCredentials> channel_;
  std::shared_ptr<grpc::ServerCredentials> server_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_TRUST_H_

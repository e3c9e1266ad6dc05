// Whom a process of the cluster lets in, and how it shows that it belongs.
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
  std::string token_file;  // If empty, the token is $SHARDWELL_CLUSTER_TOKEN, if that is set.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  bool allow_insecure = false;
};

// A join token, mutual TLS, both or neither. Under TLS, a member is whoever has a certificate from
// the authority: names are not checked, since ranks find each other by IP address. Thread-safe.
class Trust {
 public:
  // Lets in anyone.
  Trust();
  static absl::StatusOr<Trust> Load(const TrustOptions& options);

  // Refuses an address beyond loopback that would let in anyone, unless that is `allowed` here or
  // by the options.
  absl::Status CheckListener(const std::string& host, bool allowed = false) const;

  void Sign(grpc::ClientContext& call) const;
  absl::Status Check(const grpc::ServerContext& call) const;

  const std::shared_ptr<grpc::ChannelCredentials>& channel() const { return channel_; }
  const std::shared_ptr<grpc::ServerCredentials>& server() const { return server_; }

 private:
  absl::Status LoadTls(const TrustOptions& options);

  std::string token_digest_;
  bool may_listen_ = false;
  std::shared_ptr<grpc::ChannelCredentials> channel_;
  std::shared_ptr<grpc::ServerCredentials> server_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_TRUST_H_

// The connection to a server's gRPC API, which all the client commands share.
#ifndef SHARDWELL_CLI_CLIENT_H_
#define SHARDWELL_CLI_CLIENT_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/net/tls.h"
#include "cli/command.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {

// Holds the flags that say which servers to call and with what credentials, and a channel to one of
// those servers. It is not thread-safe, except that threads may share the stub once it exists.
class Client {
 public:
  // Declares --server, --api-key and the TLS flags. This object must outlive the parsing.
  void AddFlags(Flags& flags);
  // Declares --admin-api-key. If there is such a key, every call sends it in place of the API key.
  void AddAdminKeyFlag(Flags& flags);

  // Checks the flags and fills in defaults from the environment. Call it once after parsing. It
  // does not connect.
  absl::Status Open();
  // Adds the API key, if there is one, to a call. Every call needs this.
  void AddApiKey(grpc::ClientContext& context) const;
  // These call the current server's methods of the same names, and wait for up to 30 seconds.
  absl::StatusOr<v1::ModelInfo> GetModelInfo();
  absl::StatusOr<v1::ServerStatus> GetStatus();
  absl::StatusOr<v1::ServerStatus> Resize(const v1::ResizeRequest& request);
  // These return the credentials as Open settled them, for a command that also speaks HTTP.
  const std::string& api_key() const { return api_key_; }
  bool tls() const { return tls_; }
  const TlsFiles& tls_files() const { return tls_files_; }

  // Returns the stub for the current server, which at first is the first in --server. The channel
  // is opened on first use.
  v1::Inference::Stub& stub();
  // Makes the next server in --server the current one, or the first after the last. The next call
  // uses a new connection.
  void SwitchToNextServer();
  int server_count() const;
  // Returns whether a call failed because the server is unreachable or temporarily cannot serve.
  static bool IsOutage(const grpc::Status& status);
  // Converts the status of a call. If no connection could be made, the message says what to check.
  absl::Status ExplainError(const grpc::Status& status) const;

 private:
  template <typename Response, typename Stub, typename Method, typename Request>
  absl::StatusOr<Response> Call(Stub& stub, Method method, const Request& request) const;

  std::string server_ = "127.0.0.1:50051";
  std::string api_key_;
  // This is empty for a command that has no --admin-api-key.
  std::optional<std::string> admin_key_;
  bool tls_ = false;
  TlsFiles tls_files_;
  int server_index_ = 0;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

// Returns the result of MessageToJson as one line.
std::string ToJsonLine(const google::protobuf::Message& message);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_CLIENT_H_

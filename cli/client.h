// What the client commands share.
#ifndef SHARDWELL_CLI_CLIENT_H_
#define SHARDWELL_CLI_CLIENT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/net/tls.h"
#include "cli/command.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {

class Client {
 public:
  void AddFlags(Flags& flags);

  // Call once the flags are parsed.
  absl::Status Open();
  // Call for each call.
  void Sign(grpc::ClientContext& context) const;
  absl::StatusOr<v1::ModelInfo> GetModelInfo();
  // As Open left them, for a command that speaks HTTP too.
  const std::string& api_key() const { return api_key_; }
  bool tls() const { return tls_; }
  const TlsFiles& tls_files() const { return tls_files_; }

  // For the first of the servers, until Next is called.
  v1::Inference::Stub& stub();
  // Turns to the following server, or back to the first, on a new connection.
  void Next();
  int servers() const;
  // Whether the call failed because the server is not there, or cannot serve for now.
  static bool IsOutage(const grpc::Status& status);
  // The call's error, in words that say what to do about a server that is not there.
  absl::Status Explain(const grpc::Status& status) const;

 private:
  std::string server_ = "127.0.0.1:50051";
  std::string api_key_;
  bool tls_ = false;
  TlsFiles tls_files_;
  int turn_ = 0;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

// One line. Unlike protobuf's own JSON, 64-bit integers are numbers and default values are written.
std::string ToJsonLine(const google::protobuf::Message& message);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_CLIENT_H_

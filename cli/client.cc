// Implements Client.
#include "cli/client.h"

#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/net/ca_bundle.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "cli/terminal.h"
#include "coordinator/api/message_json.h"

namespace shardwell {
namespace {

// Takes `key` from `variable` if no flag has given it, and checks that it can be sent as a header.
absl::Status SettleKey(std::string& key, const char* variable) {
  if (key.empty()) key = Environment(variable);
  absl::StripAsciiWhitespace(&key);
  if (!std::ranges::all_of(key, absl::ascii_isprint))
    return Invalid("an API key must be printable ASCII");
  return absl::OkStatus();
}

}  // namespace

void Client::AddFlags(Flags& flags) {
  flags.Add(
      "--server", &server_,
      "HOST:PORT of the server's --grpc-port. `generate` and `chat` take a comma-separated list");
  flags.Add("--api-key", &api_key_, "The key to send to the server; $SHARDWELL_API_KEY by default");
  flags.Add("--tls", &tls_, "Connect with TLS; each of the next three flags implies this");
  flags.Add("--ssl-ca-certs", &tls_files_.ca,
            "The CA certificates to trust, in place of the system's");
  flags.Add("--ssl-certfile", &tls_files_.cert,
            "This client's certificate, if the server wants one");
  flags.Add("--ssl-keyfile", &tls_files_.key, "The private key of that certificate");
}

void Client::AddAdminKeyFlag(Flags& flags) {
  flags.Add("--admin-api-key", &admin_key_.emplace(),
            "The server's admin key, which is sent in place of the API key; "
            "$SHARDWELL_ADMIN_API_KEY by default");
}

absl::Status Client::Open() {
  RETURN_IF_ERROR(SettleKey(api_key_, "SHARDWELL_API_KEY"));
  if (admin_key_) {
    RETURN_IF_ERROR(SettleKey(*admin_key_, "SHARDWELL_ADMIN_API_KEY"));
    if (!admin_key_->empty()) api_key_ = *admin_key_;
  }
  tls_ |= !tls_files_.empty();
  RETURN_IF_ERROR(CheckTlsFiles(tls_files_, {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"}));
  // gRPC ignores SSL_CERT_FILE, so find the CA bundle for it, unless its own variable names one.
  if (tls_ && tls_files_.ca.empty() && Environment("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH").empty()) {
    tls_files_.ca = CaBundlePath();
    if (!tls_files_.ca.empty())
      return Annotate(InputFile::Open(tls_files_.ca).status(), "the authorities to trust");
  }
  return absl::OkStatus();
}

void Client::AddApiKey(grpc::ClientContext& context) const {
  if (!api_key_.empty()) context.AddMetadata("authorization", "Bearer " + api_key_);
}

template <typename Response, typename Stub, typename Method, typename Request>
absl::StatusOr<Response> Client::Call(Stub& stub, Method method, const Request& request) const {
  grpc::ClientContext context;
  AddApiKey(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  Response response;
  RETURN_IF_ERROR(ExplainError((stub.*method)(&context, request, &response)));
  return response;
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() {
  return Call<v1::ModelInfo>(stub(), &v1::Inference::Stub::GetModelInfo, v1::GetModelInfoRequest());
}

absl::StatusOr<v1::ServerStatus> Client::GetStatus() {
  return Call<v1::ServerStatus>(stub(), &v1::Inference::Stub::GetStatus, v1::GetStatusRequest());
}

absl::StatusOr<v1::ServerStatus> Client::Resize(const v1::ResizeRequest& request) {
  stub();  // This opens the channel.
  return Call<v1::ServerStatus>(*v1::Admin::NewStub(channel_), &v1::Admin::Stub::Resize, request);
}

v1::Inference::Stub& Client::stub() {
  if (stub_ == nullptr) {
    const std::vector<std::string> addresses = absl::StrSplit(server_, ',');
    channel_ = OpenChannel(addresses[server_index_ % addresses.size()],
                           tls_ ? MakeTlsChannelCredentials(tls_files_, /*check_name=*/true)
                                : grpc::InsecureChannelCredentials());
    stub_ = v1::Inference::NewStub(channel_);
  }
  return *stub_;
}

void Client::SwitchToNextServer() {
  ++server_index_;
  stub_.reset();
}

int Client::server_count() const { return 1 + static_cast<int>(std::ranges::count(server_, ',')); }

// CANCELLED counts because a server cancels the calls that are open when its shutdown times out.
bool Client::IsOutage(const grpc::Status& status) {
  return status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED;
}

absl::Status Client::ExplainError(const grpc::Status& status) const {
  if (status.ok() || channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE)
    return FromGrpc(status);
  if (tls_)
    return absl::UnavailableError(
        absl::StrCat("no TLS connection to ", server_, ": ", status.error_message()));
  return absl::UnavailableError(absl::StrCat(
      "no gRPC server answers at ", server_,
      "; start `shardwell serve`, or give its --grpc-port in --server, with --tls if it has that"));
}

std::string ToJsonLine(const google::protobuf::Message& message) {
  return JsonLine(MessageToJson(message));
}

}  // namespace shardwell

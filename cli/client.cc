// Implements Client, and the conversion of the API's messages to JSON.
#include "cli/client.h"

#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/json.h"
#include "base/net/ca_bundle.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "cli/terminal.h"

namespace shardwell {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

Json ToJson(const Message& message);

// Converts the value of a field. `index` selects an element of a repeated field, and is -1 for a
// singular one.
Json FieldToJson(const Message& message, const FieldDescriptor* field, int index) {
  const auto& reflection = *message.GetReflection();
  const bool singular = index < 0;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return singular ? reflection.GetInt32(message, field)
                      : reflection.GetRepeatedInt32(message, field, index);
    case FieldDescriptor::CPPTYPE_INT64:
      return singular ? reflection.GetInt64(message, field)
                      : reflection.GetRepeatedInt64(message, field, index);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(singular ? reflection.GetMessage(message, field)
                             : reflection.GetRepeatedMessage(message, field, index));
    // The API repeats no other type, and has no unsigned one.
    case FieldDescriptor::CPPTYPE_FLOAT:
      return reflection.GetFloat(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Json(reflection.GetEnum(message, field)->name());
    default:
      const std::string text = reflection.GetString(message, field);
      return Json(field->type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text) : text);
  }
}

// Converts every field. One that has presence and is not set becomes null.
Json ToJson(const Message& message) {
  const auto& reflection = *message.GetReflection();
  JsonObject object;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()];
    if (field->is_repeated()) {
      JsonArray& elements = value.emplace_array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        elements.push_back(FieldToJson(message, field, j));
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = FieldToJson(message, field, -1);
    }
  }
  return object;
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

absl::Status Client::Open() {
  if (api_key_.empty()) api_key_ = Environment("SHARDWELL_API_KEY");
  absl::StripAsciiWhitespace(&api_key_);
  if (!std::ranges::all_of(api_key_, absl::ascii_isprint))
    return Invalid("an API key must be printable ASCII");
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

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() {
  grpc::ClientContext context;
  AddApiKey(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  v1::ModelInfo info;
  RETURN_IF_ERROR(ExplainError(stub().GetModelInfo(&context, {}, &info)));
  return info;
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

std::string ToJsonLine(const Message& message) { return JsonLine(ToJson(message)); }

}  // namespace shardwell

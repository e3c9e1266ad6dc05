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

namespace shardwell {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

Json ToJson(const Message& message);

// `index` is the element of a repeated field, or -1.
Json ValueOf(const Message& message, const FieldDescriptor* field, int index) {
  const auto& r = *message.GetReflection();
  const bool one = index < 0;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return one ? r.GetInt32(message, field) : r.GetRepeatedInt32(message, field, index);
    case FieldDescriptor::CPPTYPE_INT64:
      return one ? r.GetInt64(message, field) : r.GetRepeatedInt64(message, field, index);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(one ? r.GetMessage(message, field)
                        : r.GetRepeatedMessage(message, field, index));
    // The API repeats no other type, and has no unsigned one.
    case FieldDescriptor::CPPTYPE_FLOAT:
      return r.GetFloat(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return r.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return r.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Json(r.GetEnum(message, field)->name());
    default:
      const std::string text = r.GetString(message, field);
      return Json(field->type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text) : text);
  }
}

Json ToJson(const Message& message) {
  const auto& reflection = *message.GetReflection();
  JsonObject object;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()];
    if (field->is_repeated()) {
      JsonArray& elements = value.emplace_array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        elements.push_back(ValueOf(message, field, j));
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = ValueOf(message, field, -1);
    }
  }
  return object;
}

}  // namespace

void Client::AddFlags(Flags& flags) {
  flags.Add("--server", &server_,
            "HOST:PORT of the server's --grpc-port. `generate` and `chat` take several, with "
            "commas between them");
  flags.Add("--api-key", &api_key_, "By default $SHARDWELL_API_KEY");
  flags.Add("--tls", &tls_, "The server speaks TLS, as each of the next three flags implies");
  flags.Add("--ssl-ca-certs", &tls_files_.ca, "The authority to trust, in place of the system's");
  flags.Add("--ssl-certfile", &tls_files_.cert,
            "This client's certificate, if the server wants one");
  flags.Add("--ssl-keyfile", &tls_files_.key, "Its private key");
}

absl::Status Client::Open() {
  if (api_key_.empty()) api_key_ = Environment("SHARDWELL_API_KEY");
  absl::StripAsciiWhitespace(&api_key_);
  if (!std::ranges::all_of(api_key_, absl::ascii_isprint))
    return Invalid("an API key must be printable ASCII");
  tls_ |= !tls_files_.empty();
  RETURN_IF_ERROR(CheckTlsFiles(tls_files_, {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"}));
  // gRPC reads a variable of its own, but not SSL_CERT_FILE.
  if (tls_ && tls_files_.ca.empty() && Environment("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH").empty()) {
    tls_files_.ca = AuthoritiesFile();
    if (!tls_files_.ca.empty())
      return Annotate(InputFile::Open(tls_files_.ca).status(), "the authorities to trust");
  }
  return absl::OkStatus();
}

void Client::Sign(grpc::ClientContext& context) const {
  if (!api_key_.empty()) context.AddMetadata("authorization", "Bearer " + api_key_);
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() {
  grpc::ClientContext context;
  Sign(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  v1::ModelInfo info;
  RETURN_IF_ERROR(Explain(stub().GetModelInfo(&context, {}, &info)));
  return info;
}

v1::Inference::Stub& Client::stub() {
  if (stub_ == nullptr) {
    const std::vector<std::string> addresses = absl::StrSplit(server_, ',');
    channel_ = OpenChannel(
        addresses[turn_ % addresses.size()],
        tls_ ? TlsChannel(tls_files_, /*check_name=*/true) : grpc::InsecureChannelCredentials());
    stub_ = v1::Inference::NewStub(channel_);
  }
  return *stub_;
}

void Client::Next() {
  ++turn_;
  stub_.reset();
}

int Client::servers() const { return 1 + static_cast<int>(std::ranges::count(server_, ',')); }

// A server that runs out of time to stop cancels its calls.
bool Client::IsOutage(const grpc::Status& status) {
  return status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED;
}

absl::Status Client::Explain(const grpc::Status& status) const {
  if (status.ok() || channel_->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE)
    return FromGrpc(status);
  if (tls_)
    return absl::UnavailableError(
        absl::StrCat("no TLS connection to ", server_, ": ", status.error_message()));
  return absl::UnavailableError(absl::StrCat(
      "no gRPC server answers at ", server_,
      "; start `shardwell serve`, or give its --grpc-port in --server, with --tls if it has that"));
}

std::string ToJsonLine(const Message& message) { return DumpJson(ToJson(message)) + "\n"; }

}  // namespace shardwell

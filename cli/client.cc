#include "cli/client.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "base/rpc.h"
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
      return r.GetEnum(message, field)->name();
    default:
      const std::string text = r.GetString(message, field);
      return field->type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text) : text;
  }
}

Json ToJson(const Message& message) {
  const auto& reflection = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()];
    if (field->is_repeated()) {
      value = Json::array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        value.push_back(ValueOf(message, field, j));
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = ValueOf(message, field, -1);
    }
  }
  return object;
}

}  // namespace

void Client::AddFlags(Flags& flags) {
  flags.Add(
      "--server", &server_,
      "HOST:PORT of the server's --grpc-port. `generate` takes several, with commas between them");
}

v1::Inference::Stub& Client::stub() {
  if (stub_ == nullptr) {
    const std::vector<std::string> addresses = absl::StrSplit(server_, ',');
    channel_ = OpenChannel(addresses[turn_ % addresses.size()]);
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
  return absl::UnavailableError(
      absl::StrCat("no gRPC server answers at ", server_,
                   "; start `shardwell serve`, or give its --grpc-port in --server"));
}

std::string ToJsonLine(const Message& message) { return DumpJson(ToJson(message)) + "\n"; }

}  // namespace shardwell

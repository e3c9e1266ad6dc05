// Relies on a rule of protobuf's encoding: the bytes of two messages, one after the other, are the
// bytes of one message that has the repeated fields of both.
#include "coordinator/api/grpc/wire_format.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_writer.h>

#include <array>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/cord.h"
#include "base/status.h"
#include "base/utf8.h"
#include "coordinator/api/request_memory.h"

namespace shardwell {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// Returns the size of the message in `input` once parsed, counted in JSON values. It stops at
// malformed input, as the parser will. No request contains its own type, so the recursion is
// shallow.
size_t CountValues(CodedInputStream& input, const google::protobuf::Descriptor& type) {
  constexpr size_t kValuesPerMessage = 2;
  // A packed number may be one byte, and takes a sixth of what a JSON value does.
  constexpr size_t kPackedBytesPerValue = 6;
  size_t values = kValuesPerMessage;
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    const auto* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const int start = input.CurrentPosition();
    if (field != nullptr && field->message_type() != nullptr &&
        Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
      const CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
      values += CountValues(input, *field->message_type());
      input.PopLimit(outer);
      continue;
    }
    if (!Wire::SkipField(&input, tag)) break;
    const bool is_text = field != nullptr && field->cpp_type() == field->CPPTYPE_STRING;
    values += 1 + (is_text ? 0 : (input.CurrentPosition() - start) / kPackedBytesPerValue);
  }
  return values;
}

// Appends `message` to `out` as the field `number`.
void AppendField(int number, absl::Cord message, absl::Cord& out) {
  std::array<uint8_t, 16> header{};
  uint8_t* end = Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(message.size(), end);
  out.Append(std::string_view(reinterpret_cast<const char*>(header.data()), end - header.data()));
  out.Append(std::move(message));
}

// Returns the bytes of `message`, with `logprobs` in the repeated field that `add` adds to.
template <typename Message>
absl::Cord EncodeWithLogprobs(const Message& message, v1::PositionLogprobs* (Message::*add)(),
                              const ScoredTokens& logprobs, const ServedModel& model) {
  const auto fill = [&model](const TokenLogprob& from, v1::Logprob& to) {
    to.set_token_id(from.token);
    to.set_logprob(from.logprob);
    if (!model.tokenizer) return;
    to.set_token_bytes(model.tokenizer->BytesOf(from.token));
    to.set_token(ToValidUtf8(to.token_bytes()));
  };
  absl::Cord bytes = message.SerializeAsCord();
  Message one_position;
  for (size_t i = 0; i < logprobs.size(); ++i) {
    one_position.Clear();
    v1::PositionLogprobs& position = *(one_position.*add)();
    fill(logprobs[i].chosen, *position.mutable_chosen());
    for (const TokenLogprob& entry : logprobs[i].top) fill(entry, *position.add_top());
    const std::string encoded = one_position.SerializeAsString();
    bytes.Append(std::string_view(encoded));
  }
  return bytes;
}

// Returns a response to a request to pool that has all but its vectors.
template <typename Response>
Response PooledEnvelope(const v1::GenerateResponse& message) {
  Response response;
  response.set_request_id(message.request_id());
  response.set_weight_version(message.weight_version());
  *response.mutable_usage() = message.usage();
  return response;
}

}  // namespace

absl::Status DecodeRequest(const grpc::ByteBuffer& bytes, MemoryReservation& memory,
                           google::protobuf::Message& request) {
  RETURN_IF_ERROR(memory.TryGrow(bytes.Length()));
  grpc::Slice whole;
  if (!bytes.DumpToSingleSlice(&whole).ok()) return Invalid("the request cannot be read");
  const auto size = static_cast<int>(whole.size());
  CodedInputStream input(whole.begin(), size);
  RETURN_IF_ERROR(
      memory.TryGrow(MemoryToParse(size, CountValues(input, *request.GetDescriptor()))));
  if (request.ParseFromArray(whole.begin(), size)) return absl::OkStatus();
  return Invalid("the request is not a ", request.GetTypeName(), " whose strings are valid UTF-8");
}

grpc::ByteBuffer EncodeMessage(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

grpc::ByteBuffer EncodeResponse(CompactResponse response, const ServedModel& model) {
  if (response.logprob_entries() == 0) return EncodeMessage(response.message);
  using Response = v1::GenerateResponse;
  Response& message = response.message;
  absl::Cord bytes;
  // Each list of logprobs is freed as soon as it has been encoded.
  for (int i = 0; i < message.choices_size(); ++i) {
    AppendField(Response::kChoicesFieldNumber,
                EncodeWithLogprobs(message.choices(i), &v1::Choice::add_logprobs,
                                   response.scored_choice(i), model),
                bytes);
    response.choice_logprobs[i] = {};
  }
  for (int i = 0; i < message.prompts_size(); ++i) {
    const v1::PromptResult& prompt = message.prompts(i);
    const LogprobList logprobs = std::move(response.prompt_logprobs[i]);
    AppendField(
        Response::kPromptsFieldNumber,
        EncodeWithLogprobs(prompt, &v1::PromptResult::add_prompt_logprobs,
                           ScoredTokens::OfPrompt(prompt.prompt_token_ids(), logprobs), model),
        bytes);
  }
  message.clear_choices();
  message.clear_prompts();
  // A message that does not describe a single prompt has no prompt ids, and so gets no logprobs
  // here.
  response.prompt_logprobs.resize(1);
  bytes.Append(EncodeWithLogprobs(
      message, &Response::add_prompt_logprobs,
      ScoredTokens::OfPrompt(message.prompt_token_ids(), response.prompt_logprobs[0]), model));

  grpc::ByteBuffer buffer;
  grpc::ProtoBufferWriter writer(&buffer, grpc::kProtoBufferWriterMaxBufferLength,
                                 static_cast<int>(bytes.size()));
  CHECK(writer.WriteCord(bytes));
  return buffer;
}

grpc::ByteBuffer EncodeEmbeddings(CompactResponse response) {
  auto message = PooledEnvelope<v1::EmbedResponse>(response.message);
  for (std::vector<float>& values : response.pooled) {
    message.add_embeddings()->mutable_values()->Assign(values.begin(), values.end());
    values = std::vector<float>();
  }
  return EncodeMessage(message);
}

grpc::ByteBuffer EncodeScores(CompactResponse response) {
  auto message = PooledEnvelope<v1::ScoreResponse>(response.message);
  const std::vector<float> scores = std::move(response.pooled[0]);
  message.mutable_scores()->Assign(scores.begin(), scores.end());
  return EncodeMessage(message);
}

}  // namespace shardwell

// Converts between gRPC's bytes and the API's messages, within a request's memory.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_WIRE_FORMAT_H_
#define SHARDWELL_COORDINATOR_API_GRPC_WIRE_FORMAT_H_

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"
#include "base/memory_budget.h"
#include "coordinator/api/compact_response.h"
#include "coordinator/api/served_model.h"

namespace shardwell {

// Parses `bytes` into `request`. Two bytes can become a message of over a hundred, so it first
// counts the fields, and grows `memory` by what they need.
absl::Status DecodeRequest(const grpc::ByteBuffer& bytes, MemoryReservation& memory,
                           google::protobuf::Message& request);

grpc::ByteBuffer EncodeMessage(const google::protobuf::Message& message);

// Returns the bytes of the v1::GenerateResponse that has the message and the logprobs of
// `response`. That message itself is never built, since it would take several times the size of its
// bytes.
grpc::ByteBuffer EncodeResponse(CompactResponse response, const ServedModel& model);

// These return the bytes of a v1::EmbedResponse and of a v1::ScoreResponse.
grpc::ByteBuffer EncodeEmbeddings(CompactResponse response);
grpc::ByteBuffer EncodeScores(CompactResponse response);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_WIRE_FORMAT_H_

// One gRPC call of a method whose request or response can be large.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_GRPC_CALL_H_
#define SHARDWELL_COORDINATOR_API_GRPC_GRPC_CALL_H_

#include <grpcpp/generic/callback_generic_service.h>

#include <atomic>
#include <cstddef>

#include "absl/status/status.h"

namespace shardwell {

class InferenceService;

// Serves a call of Generate, GenerateStream, Embed, Score, Tokenize or Detokenize, and refuses one
// of any other method. Returns its reactor, which frees itself. The call is refused with
// `access_status` if that is an error. It counts in `open_calls` from its admission until its
// answer has been sent.
//
// These methods go through gRPC's generic service, which hands over a call before its request has
// arrived and leaves the messages as bytes. So memory can be reserved before it is spent.
grpc::ServerGenericBidiReactor* ServeGrpcCall(grpc::GenericCallbackServerContext& context,
                                              const absl::Status& access_status,
                                              InferenceService& service,
                                              std::atomic<size_t>& open_calls);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_GRPC_CALL_H_

// Converts the API's messages to JSON, for the administrative routes and the commands' --json.
#ifndef SHARDWELL_COORDINATOR_API_MESSAGE_JSON_H_
#define SHARDWELL_COORDINATOR_API_MESSAGE_JSON_H_

#include <google/protobuf/message.h>

#include "base/json.h"

namespace shardwell {

// Unlike protobuf's own JSON, this writes 64-bit integers as numbers and includes fields that have
// their default values. A field that has presence and is not set becomes null.
Json MessageToJson(const google::protobuf::Message& message);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_MESSAGE_JSON_H_

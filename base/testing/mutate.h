// Corrupts protobuf messages at random, to test the handling of what a faulty peer might send.
#ifndef SHARDWELL_BASE_TESTING_MUTATE_H_
#define SHARDWELL_BASE_TESTING_MUTATE_H_

#include <google/protobuf/message.h>

#include <random>

namespace shardwell {

// Changes one field, at any depth: clears it, adds or drops an element, moves a number a little, or
// sets a value at the edge of its type.
void Mutate(google::protobuf::Message& message, std::mt19937_64& random);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TESTING_MUTATE_H_

// Checks and tokenizes requests for embeddings and scores. Each input becomes a sequence that
// generates nothing, and gives one pooled vector.
#ifndef SHARDWELL_COORDINATOR_API_POOLING_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_POOLING_REQUEST_H_

#include "absl/status/statusor.h"
#include "coordinator/api/request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// These work like the function of the same name for a GenerateRequest. The answer to the first has
// one vector for each input. The answer to the second has one vector in all, which holds the
// scores.
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::EmbedRequest& request,
                                               const RequestContext& context);
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::ScoreRequest& request,
                                               const RequestContext& context);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_POOLING_REQUEST_H_

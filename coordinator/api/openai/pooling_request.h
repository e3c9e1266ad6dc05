// Converts the bodies of the routes for embeddings, scores and reranking to shardwell.v1 messages.
// They have vLLM's fields, which include OpenAI's for embeddings, and Cohere's and Jina's for
// reranking.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_POOLING_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_POOLING_REQUEST_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/api/openai/openai_request.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct EmbeddingsRequest {
  v1::EmbedRequest message;
  // Whether `encoding_format` is "base64".
  bool as_base64 = false;
};

// A request to /score or to /v1/rerank.
struct RerankRequest {
  v1::ScoreRequest message;
  // The keys under which the body had the queries and the documents, for errors.
  std::string_view queries_key;
  std::string_view documents_key;
  // The most results to return, or 0 for all.
  int top_n = 0;
  bool return_documents = true;
};

// These parse the bodies of /v1/embeddings, /score and /v1/rerank.
absl::StatusOr<EmbeddingsRequest> ParseEmbeddingsRequest(const RequestBody& body);
absl::StatusOr<RerankRequest> ParseScoreRequest(const RequestBody& body);
absl::StatusOr<RerankRequest> ParseRerankRequest(const RequestBody& body);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_POOLING_REQUEST_H_

// Writes embeddings, scores and rankings in vLLM's JSON.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_POOLING_WRITER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_POOLING_WRITER_H_

#include <memory>

#include "coordinator/api/http/answer_writer.h"
#include "coordinator/api/openai/pooling_request.h"

namespace shardwell {

struct ServedModel;

// These return the writers for /v1/embeddings, /score and /v1/rerank.
std::unique_ptr<BodyWriter> NewEmbeddingsWriter(const ServedModel& model,
                                                const EmbeddingsRequest& request);
std::unique_ptr<BodyWriter> NewScoreWriter(const ServedModel& model, const RerankRequest& request);
std::unique_ptr<BodyWriter> NewRerankWriter(const ServedModel& model, const RerankRequest& request);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_POOLING_WRITER_H_

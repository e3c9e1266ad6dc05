// The three answers share an envelope, and each has a list with an element for each input.
#include "coordinator/api/openai/pooling_writer.h"

#include <algorithm>
#include <bit>
#include <ctime>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "coordinator/api/openai/openai_writer.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

class PoolingWriter : public BodyWriter {
 public:
  // `id_prefix` goes before the request's id in `id`.
  PoolingWriter(const ServedModel& model, const v1::PoolingOptions& options, const char* id_prefix)
      : envelope_{{"id", id_prefix + options.request_id()},
                  {"object", "list"},
                  {"created", std::time(nullptr)},
                  {"model", model.NameInAnswer(options.model())}} {}

  LazyJson Write(CompactResponse response) final {
    envelope_["usage"] = OpenAiUsage(response.message.usage());
    envelope_["weight_version"] = response.message.weight_version();
    pooled_ = std::move(response.pooled);
    return LazyJson::Object(envelope_, WriteList(pooled_));
  }

 private:
  // Returns the member that holds the list. `pooled` outlives its reading.
  virtual LazyJson::Members WriteList(const PooledVectors& pooled) = 0;

  JsonObject envelope_;
  PooledVectors pooled_;
};

Json EmbeddingJson(const std::vector<float>& values, bool as_base64) {
  if (!as_base64) return JsonArray(values.begin(), values.end());
  static_assert(std::endian::native == std::endian::little);
  return Json(absl::Base64Escape(std::string_view(reinterpret_cast<const char*>(values.data()),
                                                  values.size() * sizeof(float))));
}

class EmbeddingsWriter final : public PoolingWriter {
 public:
  EmbeddingsWriter(const ServedModel& model, const EmbeddingsRequest& request)
      : PoolingWriter(model, request.message.options(), "embd-"), as_base64_(request.as_base64) {}

 private:
  LazyJson::Members WriteList(const PooledVectors& pooled) override {
    return {{"data", LazyJson::List(pooled.size(), [this, &pooled](size_t i) {
               return LazyJson({{"index", i},
                                {"object", "embedding"},
                                {"embedding", EmbeddingJson(pooled[i], as_base64_)}});
             })}};
  }

  const bool as_base64_;
};

class ScoreWriter final : public PoolingWriter {
 public:
  ScoreWriter(const ServedModel& model, const RerankRequest& request)
      : PoolingWriter(model, request.message.options(), "score-") {}

 private:
  LazyJson::Members WriteList(const PooledVectors& pooled) override {
    const std::vector<float>& scores = pooled[0];
    return {{"data", LazyJson::List(scores.size(), [&scores](size_t i) {
               return LazyJson({{"index", i}, {"object", "score"}, {"score", scores[i]}});
             })}};
  }
};

// Lists the documents by falling score. Equal scores keep the order of the request.
class RerankWriter final : public PoolingWriter {
 public:
  RerankWriter(const ServedModel& model, const RerankRequest& request)
      : PoolingWriter(model, request.message.options(), "rerank-"), top_n_(request.top_n) {
    if (request.return_documents) documents_ = request.message.documents();
  }

  size_t kept_bytes() const override { return documents_.SpaceUsedExcludingSelfLong(); }

 private:
  LazyJson::Members WriteList(const PooledVectors& pooled) override {
    const std::vector<float>& scores = pooled[0];
    order_.resize(scores.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, [&scores](int a, int b) { return scores[a] > scores[b]; });
    if (top_n_ > 0 && top_n_ < order_.size()) order_.resize(top_n_);
    return {{"results", LazyJson::List(order_.size(), [this, &scores](size_t place) {
               return Result(order_[place], scores[order_[place]]);
             })}};
  }

  LazyJson Result(int index, float score) const {
    LazyJson::Members lazy;
    if (!documents_.empty())
      lazy["document"] = LazyJson::Object({}, {{"text", LazyJson::String(documents_[index])}});
    return LazyJson::Object({{"index", index}, {"relevance_score", score}}, std::move(lazy));
  }

  const int top_n_;
  // This is empty unless the answer repeats the documents.
  google::protobuf::RepeatedPtrField<std::string> documents_;
  std::vector<int> order_;
};

}  // namespace

std::unique_ptr<BodyWriter> NewEmbeddingsWriter(const ServedModel& model,
                                                const EmbeddingsRequest& request) {
  return std::make_unique<EmbeddingsWriter>(model, request);
}

std::unique_ptr<BodyWriter> NewScoreWriter(const ServedModel& model, const RerankRequest& request) {
  return std::make_unique<ScoreWriter>(model, request);
}

std::unique_ptr<BodyWriter> NewRerankWriter(const ServedModel& model,
                                            const RerankRequest& request) {
  return std::make_unique<RerankWriter>(model, request);
}

}  // namespace shardwell

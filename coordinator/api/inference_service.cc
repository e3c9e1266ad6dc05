// Admits requests, and passes them between the service's three pools of threads.
#include "coordinator/api/inference_service.h"

#include <memory>
#include <utility>

#include "base/log.h"
#include "coordinator/api/generation.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/request.h"
#include "coordinator/cluster/engine.h"
#include "text/grammar/grammar.h"

namespace shardwell {
namespace {

// Returns each token's text, for the grammar compiler. A special token other than a marker gets
// none: its text is left out of the answer, so it must not satisfy a grammar.
GrammarCompiler::Vocabulary VocabularyOf(const ServedModel& model) {
  GrammarCompiler::Vocabulary vocabulary{
      .stop_tokens = {model.info.eos_token_ids().begin(), model.info.eos_token_ids().end()}};
  for (TokenId id = 0; id < model.info.vocab_size(); ++id) {
    const bool is_text = !model.tokenizer->IsSpecial(id) || model.IsMarker(id);
    vocabulary.tokens.emplace_back(is_text ? model.tokenizer->BytesOf(id) : "");
  }
  return vocabulary;
}

}  // namespace

InferenceService::InferenceService(const ServedModel& model, Engine& engine, bool log_requests)
    : model_(model),
      engine_(engine),
      context_(std::make_unique<GenerationContext>(
          GenerationContext{model, engine, metrics_, response_threads_, log_requests})),
      grammar_compiler_(
          std::make_unique<GrammarCompiler>([&model] { return VocabularyOf(model); }, memory_)) {}

absl::Status InferenceService::RefuseAsOverloaded() {
  metrics_.OnRefusal(/*overload=*/true);
  return absl::ResourceExhaustedError("too many requests are waiting; try again later");
}

absl::Status InferenceService::Offload(size_t bytes, absl::AnyInvocable<void()> task) {
  if (offloaded_requests_ >= kMaxOffloadedRequests ||
      offloaded_bytes_ + bytes > kMaxOffloadedBytes) {
    return RefuseAsOverloaded();
  }
  ++offloaded_requests_;
  offloaded_bytes_ += bytes;
  request_threads_.Post([this, bytes, task = std::move(task)]() mutable {
    task();
    --offloaded_requests_;
    offloaded_bytes_ -= bytes;
  });
  return absl::OkStatus();
}

InferenceService::~InferenceService() { Drain(); }

void InferenceService::Drain() {
  request_threads_.Drain();
  response_threads_.Drain();
}

absl::StatusOr<InferenceService::Canceller> InferenceService::Generate(
    const v1::GenerateRequest& request, GenerateCall call) {
  absl::StatusOr<PreparedRequest> prepared = PrepareRequest(request, model_);
  if (!prepared.ok()) {
    metrics_.OnRefusal(/*overload=*/false);
    const LogField fields[] = {{"request_id", request.request_id().substr(0, kMaxRequestIdBytes)},
                               {"status", absl::StatusCodeToString(prepared.status().code())}};
    if (context_->log_requests) LogEvent("request", fields);
    return prepared.status();
  }
  const auto generation =
      std::make_shared<Generation>(*context_, *std::move(prepared), std::move(call));
  Canceller cancel_compilation = [] {};
  if (const auto& grammar = generation->request().grammar) {
    cancel_compilation =
        grammar_compiler_->Compile(*grammar, std::bind_front(&Generation::Start, generation));
  } else {
    generation->Start(/*constraint=*/nullptr);
  }
  return [weak = std::weak_ptr(generation), cancel_compilation] {
    if (const auto alive = weak.lock()) alive->Cancel();
    cancel_compilation();
  };
}

bool InferenceService::ready() const { return engine_.ready(); }

v1::ServerStatus InferenceService::GetStatus() const {
  v1::ServerStatus status = engine_.Describe();
  status.set_model(model_.info.name());
  status.set_quantization(model_.info.quantization());
  return status;
}

}  // namespace shardwell

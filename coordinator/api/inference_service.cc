#include "coordinator/api/inference_service.h"

#include <memory>
#include <utility>

#include "base/log.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request.h"

namespace shardwell {
namespace {

// Text that only a special token would give is not in the answer, so no grammar may count on it.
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
      grammars_([&model] { return VocabularyOf(model); }),
      context_{model, engine, metrics_, writers_, log_requests} {}

absl::Status InferenceService::Overloaded() {
  metrics_.OnRefusal(/*overload=*/true);
  return absl::ResourceExhaustedError("too many requests are waiting; try again later");
}

absl::Status InferenceService::Offload(size_t bytes, absl::AnyInvocable<void()> task) {
  if (offloaded_ >= kMaxUnpreparedRequests || offloaded_bytes_ + bytes > kMaxUnpreparedBytes) {
    return Overloaded();
  }
  ++offloaded_;
  offloaded_bytes_ += bytes;
  readers_.Post([this, bytes, task = std::move(task)]() mutable {
    task();
    --offloaded_;
    offloaded_bytes_ -= bytes;
  });
  return absl::OkStatus();
}

InferenceService::~InferenceService() {
  while (!Drain()) {
  }
}

bool InferenceService::Drain() {
  readers_.Drain();
  const bool compiled = compilers_.Drain(absl::Now() + absl::Seconds(2));
  writers_.Drain();
  return compiled;
}

absl::StatusOr<InferenceService::Canceller> InferenceService::Generate(
    const v1::GenerateRequest& request, Call call) {
  absl::StatusOr<PreparedRequest> prepared = PrepareRequest(request, model_);
  if (!prepared.ok()) {
    metrics_.OnRefusal(/*overload=*/false);
    const LogField fields[] = {{"request_id", request.request_id().substr(0, kMaxRequestIdBytes)},
                               {"status", absl::StatusCodeToString(prepared.status().code())}};
    if (context_.logs) LogEvent("request", fields);
    return prepared.status();
  }
  if (prepared->grammar && uncompiled_ >= kMaxUncompiledRequests) return Overloaded();
  const auto generation =
      std::make_shared<Generation>(context_, *std::move(prepared), std::move(call));
  if (generation->request().grammar) {
    ++uncompiled_;
    compilers_.Post([this, generation] {
      if (!generation->cancelled())
        generation->Start(grammars_.Compile(*generation->request().grammar));
      --uncompiled_;
    });
  } else {
    generation->Start(nullptr);
  }
  return [weak = std::weak_ptr(generation)] {
    if (const auto alive = weak.lock()) alive->Cancel();
  };
}

v1::ServerStatus InferenceService::GetStatus() const {
  v1::ServerStatus status = engine_.Describe();
  status.set_model(model_.info.name());
  status.set_quantization(model_.info.quantization());
  return status;
}

}  // namespace shardwell

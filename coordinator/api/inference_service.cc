// Admits requests, gives them threads and memory, and keeps track of the open ones.
#include "coordinator/api/inference_service.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/host.h"
#include "base/status.h"
#include "coordinator/api/generation.h"
#include "coordinator/api/pooling_request.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/request.h"
#include "coordinator/api/request_memory.h"
#include "coordinator/api/request_trace.h"
#include "coordinator/cluster/engine.h"
#include "text/grammar/grammar.h"

namespace shardwell {
namespace {

// A small text is tokenized in milliseconds, and a medium one, such as a prompt of 128,000 tokens,
// in a tenth of a second.
constexpr size_t kMaxSmallTextBytes = 64 << 10;
constexpr size_t kMaxMediumTextBytes = 512 << 10;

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

InferenceService::InferenceService(const ServedModel& model, AdapterRegistry& adapters,
                                   Engine& engine, MemoryBudget& budget, bool log_requests,
                                   const Tracer* tracer)
    : model_(model),
      adapters_(adapters),
      engine_(engine),
      budget_(budget),
      log_(metrics_, log_requests),
      tracer_(tracer),
      grammar_compiler_(
          std::make_unique<GrammarCompiler>([&model] { return VocabularyOf(model); }, budget)),
      context_(std::make_unique<GenerationContext>(
          GenerationContext{model, engine, *grammar_compiler_, metrics_, log_, tracer,
                            response_threads_, submissions_})),
      medium_text_threads_(std::clamp(UsableCores() / 2, 1, 4)),
      large_text_threads_(std::clamp(UsableCores() / 4, 1, 4), TaskQueue::Priority::kBackground) {}

InferenceService::~InferenceService() {
  // Offloaded tasks and strands post to each other, but each chain of those ends in its second
  // round once the clients have gone.
  for (int round = 0; round < 2; ++round) {
    for (TaskQueue* threads :
         {&large_text_threads_, &medium_text_threads_, &small_text_threads_, &response_threads_}) {
      threads->Drain();
    }
  }
}

absl::Status InferenceService::CheckAdmission() const {
  return draining_ ? absl::UnavailableError("the server is shutting down") : absl::OkStatus();
}

void InferenceService::Offload(size_t bytes, absl::AnyInvocable<void()> task) {
  if (bytes <= kMaxSmallTextBytes) return small_text_threads_.Post(std::move(task));
  if (bytes <= kMaxMediumTextBytes) return medium_text_threads_.Post(std::move(task));
  large_text_threads_.Post(std::move(task));
}

template <typename Request>
absl::StatusOr<InferenceService::EndReporter> InferenceService::StartRequest(
    const Request& request, const std::string& model_name, GenerateCall call) {
  ASSIGN_OR_RETURN(AdapterRegistry::Packed adapter, adapters_.Find(model_name));
  const RequestContext context{.model = model_,
                               .adapter = std::move(adapter),
                               .memory = *call.memory,
                               .served_length = MaxModelLen(),
                               .lowers_max_tokens = call.lowers_max_tokens};
  ASSIGN_OR_RETURN(PreparedRequest prepared, PrepareRequest(request, context));
  prepared.model = model_.NameInAnswer(model_name);
  const AnswerMemory memory = MemoryToAnswer(prepared, call, model_.info.max_model_len());
  RETURN_IF_ERROR(call.memory->TryResize(memory.reserved));
  const auto generation =
      std::make_shared<Generation>(*context_, std::move(prepared), std::move(call), memory);
  {
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(CheckNotCut());
    open_.insert(generation);
    generation->Start();
  }
  return [this, generation](bool sent_whole) {
    generation->End(sent_whole);
    const absl::MutexLock lock(mutex_);
    open_.erase(generation);
  };
}

absl::StatusOr<InferenceService::EndReporter> InferenceService::Start(
    const v1::GenerateRequest& request, GenerateCall call) {
  return StartRequest(request, request.model(), std::move(call));
}

absl::StatusOr<InferenceService::EndReporter> InferenceService::Start(
    const v1::EmbedRequest& request, GenerateCall call) {
  return StartRequest(request, request.options().model(), std::move(call));
}

absl::StatusOr<InferenceService::EndReporter> InferenceService::Start(
    const v1::ScoreRequest& request, GenerateCall call) {
  return StartRequest(request, request.options().model(), std::move(call));
}

void InferenceService::BetweenRequests(absl::FunctionRef<void()> change) {
  const absl::MutexLock lock(submissions_);
  change();
}

void InferenceService::TraceRefusal(const TraceContext& caller, std::string_view id,
                                    std::string_view route, absl::Time arrival,
                                    const absl::Status& error) const {
  if (tracer_ == nullptr || absl::IsUnauthenticated(error)) return;
  tracer_->Export(caller, ServerSpan(id, route, arrival, error));
}

InferenceService::EndReporter InferenceService::LogIfCut(std::string id, std::string route) const {
  return [this, id = std::move(id), route = std::move(route)](bool sent_whole) {
    if (!sent_whole && cut_) log_.OnRefused(id, route, CutError());
  };
}

void InferenceService::BeginDraining() {
  draining_ = true;
  engine_.Drain();
}

void InferenceService::CutOpenRequests() {
  const absl::MutexLock lock(mutex_);
  cut_ = true;
  for (const std::shared_ptr<Generation>& generation : open_) generation->Cut();
}

int InferenceService::MaxModelLen() const {
  if (const std::optional<int64_t> held = engine_.MaxSequenceTokens()) {
    // A sequence's last token is never computed, and so needs no place in the pool.
    last_max_model_len_ =
        static_cast<int>(std::min<int64_t>(*held + 1, model_.info.max_model_len()));
  }
  return last_max_model_len_;
}

bool InferenceService::ready() const { return engine_.ready(); }

v1::ServerStatus InferenceService::GetStatus() const {
  v1::ServerStatus status = engine_.Describe();
  status.set_model(model_.info.name());
  status.set_quantization(model_.info.quantization());
  status.set_max_loras(model_.info.max_loras());
  std::vector<v1::LoraAdapter> adapters = adapters_.List();
  if (adapters.empty()) return status;
  absl::flat_hash_map<std::string_view, int> open_requests;
  const absl::MutexLock lock(mutex_);
  for (const auto& generation : open_) ++open_requests[generation->model_name()];
  for (v1::LoraAdapter& adapter : adapters) {
    const auto count = open_requests.find(adapter.name());
    if (count != open_requests.end()) adapter.set_open_requests(count->second);
    *status.add_lora_adapters() = std::move(adapter);
  }
  return status;
}

v1::ModelInfo InferenceService::GetModelInfo(const v1::ServerStatus& status) const {
  v1::ModelInfo info = model_.info;
  info.set_max_model_len(MaxModelLen());
  info.set_tensor_parallel_size(status.tensor_parallel_size());
  info.set_weight_version(status.weight_version());
  *info.mutable_lora_adapters() = status.lora_adapters();
  return info;
}

}  // namespace shardwell

// Checks the arguments of each administrative call, and hands it to the engine or to the adapters'
// registry.
#include "coordinator/api/admin_service.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/until_stopped.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {
namespace {

// Returns the size in the field `name` if it `is_given`, and adds it to `call`.
absl::StatusOr<std::optional<int>> ReadSize(std::string_view name, bool is_given, int size,
                                            AdminCall& call) {
  if (!is_given) return std::nullopt;
  call.arguments.push_back({name, size});
  if (size < 1 || size > kMaxParallelSize)
    return InvalidField(name, "must be 1 to ", kMaxParallelSize, ", not ", size);
  return size;
}

absl::Status CheckPath(std::string_view field, std::string_view path) {
  if (!path.empty() && path.size() <= kMaxPathBytes && !absl::StrContains(path, '\0'))
    return absl::OkStatus();
  return InvalidField(field, "must be a folder or a hub name, of 1 to ", kMaxPathBytes, " bytes");
}

// Returns `error` as the caller's fault, unless it is about the server's state. Whatever is wrong
// with the files that a call names, the call is a bad request.
absl::Status BlameFiles(const absl::Status& error) {
  const bool is_about_server = absl::IsUnavailable(error) || absl::IsFailedPrecondition(error) ||
                               absl::IsDeadlineExceeded(error);
  return is_about_server ? error : Invalid(error.message());
}

}  // namespace

template <typename Response>
AdminService::Answer<Response> AdminService::Logged(AdminCall call, Answer<Response> answer) const {
  return
      [this, call = std::move(call), answer = std::move(answer)](absl::StatusOr<Response> outcome) {
        inference_.log().OnAdminCall(call, outcome.status());
        answer(std::move(outcome));
      };
}

absl::StatusOr<v1::ServerStatus> AdminService::StatusAfter(const absl::Status& outcome) const {
  RETURN_IF_ERROR(outcome);
  return inference_.GetStatus();
}

absl::AnyInvocable<void(absl::Status)> AdminService::AnswerWithStatus(
    Answer<v1::ServerStatus> answer) {
  return [this, answer = std::move(answer)](const absl::Status& outcome) {
    answer_thread_.Post([this, answer, outcome] { answer(StatusAfter(outcome)); });
  };
}

absl::Status AdminService::BeginResize(const v1::ResizeRequest& request, AdminCall& call) {
  ASSIGN_OR_RETURN(const std::optional<int> ranks,
                   ReadSize("tensor_parallel_size", request.has_tensor_parallel_size(),
                            request.tensor_parallel_size(), call));
  ASSIGN_OR_RETURN(const std::optional<int> groups,
                   ReadSize("data_parallel_size", request.has_data_parallel_size(),
                            request.data_parallel_size(), call));
  if (!ranks && !groups)
    return Invalid("a resize needs `tensor_parallel_size`, `data_parallel_size` or both");
  RETURN_IF_ERROR(inference_.CheckAdmission());
  return engine_.Resize(ranks, groups);
}

void AdminService::Resize(const v1::ResizeRequest& request, AdminCall call,
                          Answer<v1::ServerStatus> answer) {
  const absl::Status begun = BeginResize(request, call);
  Logged(std::move(call), std::move(answer))(StatusAfter(begun));
}

void AdminService::LoadLoraAdapter(const v1::LoadLoraAdapterRequest& request, AdminCall call,
                                   Answer<v1::LoraAdapter> answer) {
  call.AddText("lora_name", request.name());
  call.AddText("lora_path", request.path());
  answer = Logged(std::move(call), std::move(answer));
  if (const absl::Status checked = CheckPath("lora_path", request.path()); !checked.ok())
    return answer(checked);
  reading_threads_.Post([this, request, answer = std::move(answer)] {
    if (const absl::Status admitted = inference_.CheckAdmission(); !admitted.ok())
      return answer(admitted);
    absl::StatusOr<v1::LoraAdapter> loaded = inference_.adapters().Load(request, stop_.get_token());
    // As in vLLM, an adapter that is not there is not found.
    if (!loaded.ok() && !absl::IsNotFound(loaded.status())) loaded = BlameFiles(loaded.status());
    answer(std::move(loaded));
  });
}

void AdminService::UnloadLoraAdapter(const v1::UnloadLoraAdapterRequest& request, AdminCall call,
                                     Answer<v1::LoraAdapter> answer) {
  call.AddText("lora_name", request.name());
  Logged(std::move(call), std::move(answer))(inference_.adapters().Unload(request.name()));
}

// The engine is asked, since even an update that has failed may have left its version serving.
std::string AdminService::NextVersion() {
  if (int64_t serving = 0;
      absl::SimpleAtoi(engine_.Describe().weight_version(), &serving) && serving > 0)
    updates_ = std::max<uint64_t>(updates_, serving);
  return absl::StrCat(updates_ + 1);
}

absl::Status AdminService::BeginUpdate(const v1::UpdateWeightsRequest& request,
                                       Answer<v1::UpdateWeightsResponse> answer) {
  RETURN_IF_ERROR(inference_.CheckAdmission());
  RETURN_IF_ERROR(CheckPath("model_path", request.model_path()));
  std::string version = request.weight_version();
  if (version.size() > kMaxNameBytes || !std::ranges::all_of(version, absl::ascii_isprint)) {
    return InvalidField("weight_version", "must be at most ", kMaxNameBytes,
                        " printable ASCII characters");
  }
  const absl::StatusOr<ModelLocation> location =
      RunUntilStopped(stop_.get_token(), std::bind_front(locate_weights_, request.model_path()));
  if (!location.ok()) return AnnotateField(BlameFiles(location.status()), "model_path");
  if (is_updating_.exchange(true))
    return absl::FailedPreconditionError("the weights are being replaced already; wait for that");
  const std::string default_version = NextVersion();
  if (version.empty()) version = default_version;
  auto done = [this, version, answer = std::move(answer)](const absl::Status& outcome) {
    if (outcome.ok()) ++updates_;
    is_updating_ = false;
    answer_thread_.Post([version, answer, outcome] {
      if (!outcome.ok()) return answer(BlameFiles(outcome));
      v1::UpdateWeightsResponse response;
      response.set_weight_version(version);
      answer(std::move(response));
    });
  };
  inference_.BetweenRequests([&] {
    engine_.UpdateWeights(
        {.model = location->model, .revision = location->revision, .version = version},
        std::move(done));
  });
  return absl::OkStatus();
}

void AdminService::UpdateWeights(const v1::UpdateWeightsRequest& request, AdminCall call,
                                 Answer<v1::UpdateWeightsResponse> answer) {
  call.AddText("model_path", request.model_path());
  if (!request.weight_version().empty()) call.AddText("weight_version", request.weight_version());
  reading_threads_.Post([this, request, answer = Logged(std::move(call), std::move(answer))] {
    if (const absl::Status begun = BeginUpdate(request, answer); !begun.ok()) answer(begun);
  });
}

void AdminService::ResetPrefixCache(const v1::ResetPrefixCacheRequest& /*request*/, AdminCall call,
                                    Answer<v1::ServerStatus> answer) {
  Logged(std::move(call), std::move(answer))(StatusAfter(engine_.ResetPrefixCache()));
}

void AdminService::Sleep(const v1::SleepRequest& /*request*/, AdminCall call,
                         Answer<v1::ServerStatus> answer) {
  inference_.BetweenRequests(
      [&] { engine_.Sleep(AnswerWithStatus(Logged(std::move(call), std::move(answer)))); });
}

void AdminService::WakeUp(const v1::WakeUpRequest& /*request*/, AdminCall call,
                          Answer<v1::ServerStatus> answer) {
  engine_.WakeUp(AnswerWithStatus(Logged(std::move(call), std::move(answer))));
}

}  // namespace shardwell

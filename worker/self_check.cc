#include "worker/self_check.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/mix.h"
#include "base/status.h"
#include "kernels/cpu/host_collective.h"
#include "kernels/cpu/limits.h"
#include "kernels/cuda/library.h"
#include "worker/device.h"
#include "worker/step_runner.h"

namespace shardwell {
namespace {

constexpr int kVocab = 200;
constexpr int kPrefilled = 70;
constexpr int kLength = 74;
// On the emulator, bfloat16 activations cost this model 0.02.
constexpr float kTolerance = 0.15F;
constexpr std::string_view kConfig = R"({
    "model_type": "qwen3", "vocab_size": 200, "hidden_size": 192, "intermediate_size": 320,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128, "num_hidden_layers": 2})";

rank::StepPlan FirstPlan() {
  rank::StepPlan plan;
  rank::Row& row = *plan.add_rows();
  row.set_tokens(kPrefilled);
  for (int page = CeilDiv(kLength, kPageTokens); page > 0; --page) row.add_pages(page - 1);
  rank::SlotInit& init = *row.mutable_init();
  for (int i = 0; i < kLength; ++i) init.add_tokens(static_cast<int>(Mix(0, i) % kVocab));
  init.set_prompt_length(kLength);
  init.set_max_length(kLength + 1);
  init.mutable_sampling()->set_repetition_penalty(1);
  init.mutable_sampling()->set_prompt_logprobs(0);
  return plan;
}

// The logprob of each token of a fixed prompt. The last few come a step each, and so from a graph.
absl::StatusOr<std::vector<float>> Score(Backend& backend) {
  const BatchLimits limits{1, kPrefilled, kLength + 1};
  ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(kConfig));
  const Sharding sharding(config, 0, 1);
  ASSIGN_OR_RETURN(
      ModelWeights weights,
      LoadWeights(config, sharding, {*MakeDummyWeights(0, DType::kBF16)}, {}, backend));
  ASSIGN_OR_RETURN(const auto decoder, Decoder::Create(config, sharding, std::move(weights),
                                                       DType::kBF16, limits, backend));
  ASSIGN_OR_RETURN(const KvPools pools,
                   CreateKvPools(backend, decoder->kv_shapes(), CeilDiv(kLength, kPageTokens), 0));
  ASSIGN_OR_RETURN(const auto runner,
                   StepRunner::Create({limits, kVocab}, backend, *decoder, pools));
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  std::vector<float> logprobs;
  for (rank::StepPlan plan = FirstPlan(); logprobs.size() < kLength - 1;) {
    ASSIGN_OR_RETURN(const rank::StepResult result, runner->Run(plan, *alone));
    if (result.rows(0).failed()) return absl::InternalError("the logits are not finite");
    for (const auto& position : result.rows(0).prompt_logprobs())
      logprobs.push_back(position.chosen());
    plan.mutable_rows(0)->clear_init();
    plan.mutable_rows(0)->set_tokens(1);
  }
  return logprobs;
}

// Large enough for the deterministic sum to scatter.
constexpr int kSummed = 1 << 20;

// A thread's rank. It lasts until all have their sums: an abort would cut a slower one short.
struct SummingRank {
  absl::Status Sum(const GroupPlace& place) {
    std::vector<float> values(kSummed, static_cast<float>(place.rank + 1));
    ASSIGN_OR_RETURN(collective, backend->accelerator()->Join(place));
    backend->Upload(values.data(), sum.view.data, kSummed * sizeof(float));
    RETURN_IF_ERROR(collective->AllReduce(sum.view));
    RETURN_IF_ERROR(backend->Download(sum.view.data, values.data(), kSummed * sizeof(float)));
    const float expected = static_cast<float>(place.size * (place.size + 1)) / 2;
    if (std::ranges::count(values, expected) == kSummed) return absl::OkStatus();
    return absl::InternalError("NCCL gave a wrong sum");
  }

  std::unique_ptr<Backend> backend;
  OwnedView sum;
  std::unique_ptr<Collective> collective;
  absl::Status status;
};

std::string Release(int version, int major, int minor) {
  return absl::StrCat(version / major, ".", version % major / minor);
}

}  // namespace

absl::StatusOr<GpuSurvey> SurveyGpus() {
  ASSIGN_OR_RETURN(cuda::Runtime* const runtime, cuda::LoadDefaultRuntime());
  ASSIGN_OR_RETURN(const auto gpus, runtime->ListGpus());
  const cuda::Versions v = runtime->versions();
  GpuSurvey survey{absl::StrCat(
      "driver for CUDA ", Release(v.driver, 1000, 10), ", runtime ", Release(v.runtime, 1000, 10),
      ", cuBLAS ", Release(v.cublas, 10000, 100), ", NCCL ", Release(v.nccl, 10000, 100))};
  for (const cuda::GpuInfo& gpu : gpus) {
    survey.gpus.push_back(absl::StrCat(gpu.name, ", sm_", gpu.capability, ", ", gpu.multiprocessors,
                                       " SMs, ", gpu.memory_bytes >> 20, " MiB"));
  }
  return survey;
}

absl::StatusOr<std::string> CheckKernels(const std::string& device) {
  ASSIGN_OR_RETURN(const auto backend, OpenDevice({device}, {}));
  ASSIGN_OR_RETURN(const auto reference, OpenDevice({"reference"}, {}));
  ASSIGN_OR_RETURN(const std::vector<float> actual, Score(*backend));
  ASSIGN_OR_RETURN(const std::vector<float> expected, Score(*reference));
  float error = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    error = std::max(error, std::abs(actual[i] - expected[i]));
  std::string found =
      absl::StrFormat("%s is within %.2g of the reference's logprobs", backend->Numerics(), error);
  if (error <= kTolerance) return found;
  return absl::InternalError(absl::StrCat(found, ", and should be within ", kTolerance));
}

absl::StatusOr<std::string> CheckNccl(int gpus) {
  for (const bool deterministic : {false, true}) {
    std::vector<SummingRank> ranks(gpus);
    for (int i = 0; i < gpus; ++i) {
      ASSIGN_OR_RETURN(ranks[i].backend,
                       OpenDevice({absl::StrCat("cuda:", i), 1}, {.deterministic = deterministic}));
      ASSIGN_OR_RETURN(ranks[i].sum, AllocateView(*ranks[i].backend, 1, kSummed, DType::kF32));
    }
    ASSIGN_OR_RETURN(const std::string id, ranks[0].backend->accelerator()->NewUniqueId());
    const auto on_each = [&](auto body) {
      std::vector<std::jthread> threads(gpus);
      for (int i = 0; i < gpus; ++i) threads[i] = std::jthread(body, i);
    };
    on_each([&](int i) { ranks[i].status = ranks[i].Sum({id, i, gpus, absl::Minutes(1)}); });
    on_each([&](int i) { ranks[i].collective.reset(); });
    for (const SummingRank& rank : ranks) RETURN_IF_ERROR(rank.status);
  }
  return absl::StrCat("a group of ", gpus, " joined and summed");
}

absl::StatusOr<std::string> DescribeCpuLimits(int threads) {
  ASSIGN_OR_RETURN(const cpu::Limits limits, cpu::MeasureLimits(threads));
  return absl::StrFormat(R"({"read_bytes_per_second": %.0f, "flops": %.0f})",
                         limits.read_bytes_per_second, limits.flops);
}

}  // namespace shardwell

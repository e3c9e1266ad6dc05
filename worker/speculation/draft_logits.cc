// Prints an MTP head's logits for the first draft after each token but the first, a line for each.
// The server never shows them, so tests/test_mtp.py runs this.
//
//   draft_logits DEVICE MODEL-FOLDER TOKEN...
#include <iostream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "checkpoint/model_files.h"
#include "kernels/cpu/host_collective.h"
#include "model/mtp_config.h"
#include "worker/device.h"
#include "worker/model/decoder.h"
#include "worker/step/kv_binding.h"

namespace shardwell {
namespace {

constexpr BatchLimits kLimits{1, 2 * kPageTokens, 2 * kPageTokens};

absl::StatusOr<std::unique_ptr<Decoder>> Load(const std::string& folder, Backend& backend) {
  const DType dtype = backend.traits().activations;
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open({folder}));
  ASSIGN_OR_RETURN(const std::string json, files.Read("config.json", kMaxConfigBytes));
  ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(json));
  RETURN_IF_ERROR(AddMtpHead(json, config));
  ASSIGN_OR_RETURN(const auto paths, files.FetchWeights());
  ASSIGN_OR_RETURN(const auto source, OpenCheckpoint(paths, ""));
  const Sharding sharding(config, 0, 1);
  ASSIGN_OR_RETURN(ModelWeights weights,
                   LoadWeights(config, sharding, {*source}, {dtype}, backend));
  return Decoder::Create(config, sharding, std::move(weights), dtype, kLimits, backend);
}

absl::Status Print(std::span<const TokenId> tokens, Backend& backend, Decoder& decoder) {
  const uint32_t pages[] = {1, 0};
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  ASSIGN_OR_RETURN(const KvPools pools, CreateKvPools(backend, decoder.kv_shapes(), 2, 2));
  std::vector states = {Decoder::kNoState};
  for (int i = 0; i + 1 < tokens.size(); ++i) states.push_back(decoder.PassState(i));
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, kLimits, /*has_window=*/true));
  binding.Bind({{{pages, 0, tokens, pages}}});
  decoder.Plan(binding.runs(), states);
  RETURN_IF_ERROR(decoder.Forward({binding.view(), pools, *alone}));

  // These rows write nothing, so they read the KV that the model's pass left for the head.
  const int count = static_cast<int>(tokens.size()) - 1;
  binding.Bind({{{pages, 1, tokens.subspan(1), pages, /*stored=*/count}}});
  decoder.PlanDraft(binding.runs(), std::span(states).subspan(1));
  RETURN_IF_ERROR(decoder.Draft({binding.view(), pools, *alone}));
  ASSIGN_OR_RETURN(const View logits, decoder.DraftLogits(count, *alone));
  std::vector<float> row(logits.cols);
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(backend.Download(logits.Row(i), row.data(), std::span(row).size_bytes()));
    std::cout << absl::StrJoin(row, " ") << '\n';
  }
  return absl::OkStatus();
}

absl::Status Run(std::span<char*> words) {
  if (words.size() < 5 || words.size() > 3 + kLimits.tokens) {
    return Invalid("usage: draft_logits DEVICE MODEL-FOLDER TOKEN..., with 2 to ", kLimits.tokens,
                   " tokens");
  }
  std::vector<TokenId> tokens;
  for (const char* word : words.subspan(3)) {
    if (!absl::SimpleAtoi(word, &tokens.emplace_back())) return Invalid(word, " is no token id");
  }
  ASSIGN_OR_RETURN(const auto backend, OpenDevice({words[1]}, {DType::kF16, DType::kF16}));
  ASSIGN_OR_RETURN(const auto decoder, Load(words[2], *backend));
  return Print(tokens, *backend, *decoder);
}

}  // namespace
}  // namespace shardwell

int main(int argc, char** argv) {
  const absl::Status status = shardwell::Run({argv, static_cast<size_t>(argc)});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

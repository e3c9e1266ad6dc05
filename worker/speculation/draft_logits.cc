// Prints an MTP module's logits for the first draft after each token but the first, a line for
// each. The server never shows them, so tests/models/test_mtp.py runs this.
//
//   draft_logits DEVICE MODEL-FOLDER TOKEN...
#include <iostream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "checkpoint/model_files.h"
#include "kernels/cpu/host_collective.h"
#include "model/parse_config.h"
#include "worker/device.h"
#include "worker/model/decoder.h"
#include "worker/step/kv_binding.h"

namespace shardwell {
namespace {

constexpr BatchLimits kLimits{1, 2 * kPageTokens, 2 * kPageTokens};

absl::StatusOr<std::unique_ptr<Decoder>> Load(const std::string& folder, Backend& backend) {
  const DType dtype = backend.traits().activation_dtype;
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open({folder}));
  ASSIGN_OR_RETURN(const std::string json, files.Read("config.json", kMaxConfigBytes));
  ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(json));
  RETURN_IF_ERROR(AddMtpModule(json, config));
  ASSIGN_OR_RETURN(const auto paths, files.FetchWeights());
  ASSIGN_OR_RETURN(const auto source, OpenCheckpoint(paths, ""));
  auto decoder = std::make_unique<Decoder>(config, Sharding(config, 0, 1), backend);
  RETURN_IF_ERROR(decoder->Load({*source}, {dtype}));
  RETURN_IF_ERROR(decoder->Allocate(dtype, kLimits));
  return decoder;
}

absl::Status Print(std::span<const TokenId> tokens, Backend& backend, Decoder& decoder) {
  MtpModule& mtp = *decoder.mtp();
  const std::unique_ptr<Collective> alone = MakeHostCollective(nullptr);
  ASSIGN_OR_RETURN(const KvCache cache,
                   KvCache::Create(backend, decoder.cache_shares(), /*pages=*/2));
  const std::vector pages(cache.paged_pool_count(), std::vector<uint32_t>{1, 0});
  std::vector states = {HiddenStates::kZeros};
  for (int i = 0; i + 1 < tokens.size(); ++i) states.push_back(decoder.hidden_states().PassRow(i));
  GpuKvBinding binding;
  RETURN_IF_ERROR(binding.Allocate(backend, kLimits, cache.paged_pool_count()));
  binding.Bind({{{pages, 0, tokens}}});
  decoder.Plan(binding.runs());
  mtp.SetInputStates(states);
  RETURN_IF_ERROR(decoder.Forward({backend, *alone, cache, binding.view(), binding.page_tables()}));

  // These tokens write nothing, so they read the KV that the model's pass left for the module.
  const int count = static_cast<int>(tokens.size()) - 1;
  binding.Bind({{{pages, 1, tokens.subspan(1), /*stored=*/count}}});
  mtp.Plan(binding.runs());
  mtp.SetInputStates(std::span(states).subspan(1));
  RETURN_IF_ERROR(mtp.Forward({backend, *alone, cache, binding.view(), binding.page_tables()}));
  ASSIGN_OR_RETURN(const View logits, mtp.Logits(count, *alone));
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

// Pairs up the tensors of PEFT's file, checks each pair against its module, and packs them.
#include "checkpoint/adapter.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/status.h"
#include "checkpoint/adapter_format.h"
#include "checkpoint/model_files.h"
#include "checkpoint/peft_config.h"
#include "checkpoint/safetensors.h"
#include "model/adapter_targets.h"

namespace shardwell {
namespace {

constexpr char kConfigFile[] = "adapter_config.json";
constexpr char kTensorFile[] = "adapter_model.safetensors";
constexpr size_t kMaxPeftConfigBytes = size_t{1} << 20;

// The two tensors of one module in PEFT's file.
struct StoredModule {
  std::string peft_name;
  const TensorEntry* a = nullptr;
  const TensorEntry* b = nullptr;
};
// The keys are those of AdapterTargets.
using StoredModules = std::map<std::string, StoredModule>;

// Returns a module's name as AdapterTargets has it. The prefix that PEFT gives the layers depends
// on the class of transformers that it wrapped.
std::string TargetName(std::string_view peft_name) {
  while (absl::ConsumePrefix(&peft_name, "model.") ||
         absl::ConsumePrefix(&peft_name, "language_model.")) {
  }
  // transformers nests two matrices of Kimi's delta net, which checkpoints do not.
  return absl::StrReplaceAll(peft_name, {{".forget_gate.", "."}});
}

// Returns the error for a tensor that is not the A or the B of a target.
absl::Status RefuseTensor(std::string_view name, bool is_lora_matrix) {
  constexpr std::pair<std::string_view, std::string_view> kKnownParts[] = {
      {"embed_tokens", "the embeddings (`embed_tokens`)"},
      {"lm_head", "`lm_head`"},
      {".experts.", "routed experts"},
      {"lora_magnitude_vector", "magnitudes, as DoRA does"}};
  const std::string tensor = absl::StrCat("tensor ", QuoteJson(name));
  for (const auto& [word, part] : kKnownParts) {
    if (!absl::StrContains(name, word)) continue;
    return Invalid(tensor, " changes ", part,
                   ", which is not supported; train without that, or merge the adapter into its "
                   "base model with PEFT's merge_and_unload");
  }
  if (!is_lora_matrix) return Invalid(tensor, " is neither a `lora_A` nor a `lora_B` weight");
  return Invalid(tensor, " is for a module that the served model lacks; serve the adapter with ",
                 "the base model that it was trained on");
}

absl::StatusOr<StoredModules> PairTensors(const SafetensorsHeader& header, const ModelConfig& model,
                                          const AdapterTargets& targets) {
  StoredModules modules;
  for (const auto& [stored_name, entry] : header.tensors) {
    const std::string name =
        absl::StrReplaceAll(UnwrapTensorName(stored_name), {{".default.", "."}});
    std::string_view peft_name = name;
    const bool is_a = absl::ConsumeSuffix(&peft_name, ".lora_A.weight");
    const bool is_b = !is_a && absl::ConsumeSuffix(&peft_name, ".lora_B.weight");
    const std::string target = TargetName(peft_name);
    if (!targets.contains(target) || !(is_a || is_b)) {
      // Text does not pass through the modules of another modality.
      const auto is_in_name = [&](const std::string& word) {
        return absl::StrContains(name, word);
      };
      if (std::ranges::any_of(model.tensors.other_modalities, is_in_name)) continue;
      return RefuseTensor(stored_name, is_a || is_b);
    }
    StoredModule& module = modules[target];
    const TensorEntry*& place = is_a ? module.a : module.b;
    if (place != nullptr) return Invalid("tensor ", QuoteJson(name), " is there more than once");
    place = &entry;
    module.peft_name = peft_name;
  }
  if (modules.empty()) return Invalid("no tensor changes a layer of the language model");
  return modules;
}

// Checks one of a module's two tensors, and returns its type.
absl::StatusOr<DType> CheckTensor(const TensorEntry* entry, std::string_view name, int64_t rows,
                                  int64_t cols) {
  if (entry == nullptr) return Invalid("`", name, "` is missing");
  const std::optional<DType> dtype = ParseSafetensorsDType(entry->dtype);
  if (!dtype || dtype == DType::kFp8) {
    return Invalid("`", name, "` is ", QuoteJson(entry->dtype), "; use BF16, F16 or F32");
  }
  if (entry->shape == std::vector{rows, cols}) return *dtype;
  return Invalid("`", name, "` has shape [", absl::StrJoin(entry->shape, ", "),
                 "], but the served model and the rank in ", kConfigFile, " call for [", rows, ", ",
                 cols, "]; serve the adapter with the base model that it was trained on");
}

std::vector<float> Transpose(const std::vector<float>& values, size_t cols) {
  const size_t rows = values.size() / cols;
  std::vector<float> transposed(values.size());
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; ++col) transposed[col * rows + row] = values[row * cols + col];
  }
  return transposed;
}

// Reads the modules of one file, and owns their bytes.
class ModuleReader {
 public:
  // The references must outlive the reader.
  ModuleReader(const InputFile& file, uint64_t data_offset, PeftConfig& config)
      : file_(file), data_offset_(data_offset), config_(config) {}

  absl::StatusOr<AdapterModule> Read(const StoredModule& stored, ModuleShape shape) {
    ASSIGN_OR_RETURN(const PeftConfig::Settings settings, config_.SettingsOf(stored.peft_name));
    AdapterModule module{shape, settings.rank, static_cast<float>(settings.scale)};
    if (module.rank < 1 || module.rank > kMaxAdapterRank) {
      return Invalid("its rank is ", module.rank, ", and must be from 1 to ", kMaxAdapterRank);
    }
    if (!std::isfinite(module.scale)) return Invalid("its `lora_alpha` is too large");
    ASSIGN_OR_RETURN(const DType of_a, CheckTensor(stored.a, "lora_A", module.rank, shape.inputs));
    ASSIGN_OR_RETURN(const DType of_b, CheckTensor(stored.b, "lora_B", shape.outputs, module.rank));
    module.dtype = of_a == of_b ? of_a : DType::kF32;
    ASSIGN_OR_RETURN(const std::vector<float> a, ReadFinite(*stored.a, of_a));
    ASSIGN_OR_RETURN(const std::vector<float> b, ReadFinite(*stored.b, of_b));
    module.a = Keep(a, module.dtype);
    module.b = Keep(Transpose(b, module.rank), module.dtype);
    return module;
  }

 private:
  absl::StatusOr<std::vector<float>> ReadFinite(const TensorEntry& entry, DType dtype) const {
    std::string bytes(entry.end - entry.begin, '\0');
    RETURN_IF_ERROR(file_.ReadAt(data_offset_ + entry.begin, bytes.data(), bytes.size()));
    std::vector<float> values(bytes.size() / SizeOf(dtype));
    Convert(bytes.data(), dtype, values.data(), DType::kF32, values.size());
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      return values;
    return Invalid("a weight is not finite, as when training has diverged");
  }

  std::string_view Keep(const std::vector<float>& values, DType dtype) {
    std::string& bytes = kept_.emplace_back(values.size() * SizeOf(dtype), '\0');
    Convert(values.data(), DType::kF32, bytes.data(), dtype, values.size());
    return bytes;
  }

  const InputFile& file_;
  const uint64_t data_offset_;
  PeftConfig& config_;
  std::deque<std::string> kept_;
};

absl::StatusOr<PackedAdapter> Pack(const InputFile& file, const SafetensorsHeader& header,
                                   PeftConfig& config, const ModelConfig& model) {
  const auto too_large = [] {
    return Invalid("an adapter may have at most ", kMaxAdapterBytes >> 30, " GiB");
  };
  if (file.size() > kMaxAdapterBytes) return too_large();
  const AdapterTargets targets = AdapterTargetsOf(model);
  ASSIGN_OR_RETURN(const StoredModules stored, PairTensors(header, model, targets));
  ModuleReader reader(file, header.data_offset, config);
  AdapterModules modules;
  PackedAdapter adapter;
  for (const auto& [target, tensors] : stored) {
    const absl::StatusOr<AdapterModule> module = reader.Read(tensors, targets.at(target));
    RETURN_IF_ERROR(Annotate(module.status(), absl::StrCat("module ", tensors.peft_name)));
    modules[target] = *module;
    adapter.rank = std::max(adapter.rank, module->rank);
  }
  adapter.bytes = PackAdapter(modules);
  if (adapter.bytes.size() > kMaxAdapterBytes) return too_large();
  adapter.digest = ToHex(Sha256().Update(adapter.bytes).Finish());
  return adapter;
}

absl::StatusOr<InputFile> OpenTensors(const ModelFiles& files) {
  const absl::StatusOr<std::string> path = files.Fetch(kTensorFile);
  if (path.ok()) return InputFile::Open(*path);
  if (!absl::IsNotFound(path.status())) return path.status();
  return absl::NotFoundError(
      absl::StrCat(path.status().message(),
                   "; adapter_model.bin is not supported, so save with `safe_serialization=True`"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const PackedAdapter>> ReadAdapter(const ModelLocation& location,
                                                                 const ModelConfig& config) {
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(location, kConfigFile));
  ASSIGN_OR_RETURN(const std::string text, files.Read(kConfigFile, kMaxPeftConfigBytes));
  absl::StatusOr<PeftConfig> peft = PeftConfig::Parse(text);
  RETURN_IF_ERROR(Annotate(peft.status(), absl::StrCat(location.model, "/", kConfigFile)));
  ASSIGN_OR_RETURN(const InputFile file, OpenTensors(files));
  ASSIGN_OR_RETURN(const SafetensorsHeader header, ReadSafetensorsHeader(file));
  absl::StatusOr<PackedAdapter> adapter = Pack(file, header, *peft, config);
  RETURN_IF_ERROR(Annotate(adapter.status(), absl::StrCat(location.model, "/", kTensorFile)));
  return std::make_shared<const PackedAdapter>(*std::move(adapter));
}

}  // namespace shardwell

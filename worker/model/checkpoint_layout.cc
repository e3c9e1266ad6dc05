#include "worker/model/checkpoint_layout.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns the root that the checkpoint has. If it has none, the first names what is missing.
TensorNames::Root FindRoot(const TensorNames& names, const TensorLoader& loader) {
  std::vector<TensorNames::Root> roots = names.roots;
  // transformers saves a model without its output projection, as embedding models are, like this.
  roots.push_back({.prefix = ""});
  roots.push_back({.prefix = "language_model."});
  for (const TensorNames::Root& root : roots) {
    if (loader.Has(root.prefix + "norm.weight")) return root;
  }
  return roots[0];
}

}  // namespace

CheckpointLayout::CheckpointLayout(const ModelConfig& config, const TensorLoader& loader)
    : config_(config), root_(FindRoot(config.tensors, loader)) {}

std::string CheckpointLayout::LayerPrefix(size_t layer) const {
  return absl::StrCat(root_.prefix, "layers.", layer, ".");
}

// Unless a family has a prefix for its MTP module, the module's layers are numbered on from the
// model's last layer.
std::string CheckpointLayout::MtpPrefix(int mtp_layer) const {
  const TensorNames::Mtp& names = config_.tensors.mtp;
  if (!names.prefix.empty()) return names.prefix;
  return absl::StrCat(names.under_root ? root_.prefix : "model.", "layers.",
                      config_.layers.size() + mtp_layer, ".");
}

bool CheckpointLayout::MayBeUnused(std::string_view name, bool pools) const {
  // Old checkpoints store RoPE's frequencies, which follow from the config.
  if (name.ends_with("rotary_emb.inv_freq")) return true;
  if (pools && (name.starts_with(root_.lm_head + ".") || name == "score.weight")) return true;
  // An MTP module is loaded apart or not at all, and has copies of the model's two tables. One with
  // a prefix of its own may be there although the config does not declare it.
  const bool has_prefix = !config_.tensors.mtp.prefix.empty();
  for (int i = 0; i < (has_prefix ? 1 : config_.mtp_layers); ++i) {
    if (name.starts_with(MtpPrefix(i))) return true;
  }
  const auto is_in_name = [name](const std::string& word) { return absl::StrContains(name, word); };
  return !name.starts_with(root_.prefix) &&
         std::ranges::any_of(config_.tensors.other_modalities, is_in_name);
}

absl::Status CheckpointLayout::RefuseUnusedTensors(const TensorLoader& loader, bool pools) const {
  std::vector<std::string> unused = loader.UnusedNames();
  std::erase_if(unused, [&](const std::string& name) { return MayBeUnused(name, pools); });
  if (unused.empty()) return absl::OkStatus();
  return Invalid("the checkpoint has tensor ", unused[0], " (and ", unused.size() - 1,
                 " more), which a ", config_.model_type, " model with this config.json lacks");
}

}  // namespace shardwell

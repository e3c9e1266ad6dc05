// Resolves a model's location, and finds its safetensors files through their index.
#include "checkpoint/model_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr char kSingleFile[] = "model.safetensors";
constexpr char kIndexFile[] = "model.safetensors.index.json";
constexpr char kTokenizerFile[] = "tokenizer.json";
constexpr size_t kMaxIndexBytes = size_t{64} << 20;

// Reads a file that should be text. A clone that was made without Git LFS has a short pointer in
// the place of each large file.
absl::StatusOr<std::string> ReadText(const std::string& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, max_bytes));
  if (text.starts_with("version https://git-lfs.")) {
    return Invalid(path, " is a Git LFS pointer, and not the file itself; run `git lfs pull`");
  }
  return text;
}

// Returns the names of the files that a safetensors index maps tensors to.
absl::StatusOr<std::set<std::string>> ReadWeightFileNames(const std::string& index_path) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(index_path, kMaxIndexBytes));
  const absl::StatusOr<Json> index = ParseJson(text);
  RETURN_IF_ERROR(Annotate(index.status(), index_path));
  const Json* map = Find(*index, "weight_map");
  if (map == nullptr || !map->is_object() || IsEmpty(*map)) {
    return Invalid(index_path, " has no `weight_map`");
  }
  std::set<std::string> names;
  for (const auto& [tensor, file] : SortedMembers(*map)) {
    if (!file->is_string() || absl::StrContains(file->get_string(), '/')) {
      return Invalid(index_path, " names ", DumpJson(*file), ", which is not a file beside it");
    }
    names.emplace(file->get_string());
  }
  return names;
}

// Returns whether Fetch failed because there is no such file, or none in a cache that is offline.
bool MeansAbsent(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
}

absl::Status WithOfflineAdvice(const absl::Status& status) {
  return {status.code(),
          absl::StrCat(
              status.message(),
              "; if the model has no such file, set HF_HUB_OFFLINE=1 to serve what is cached")};
}

}  // namespace

absl::StatusOr<ModelFiles> ModelFiles::Open(const ModelLocation& location,
                                            const std::string& main_file) {
  ModelFiles files;
  files.pinned_ = location;
  std::error_code error;
  if (std::filesystem::is_directory(location.model, error)) {
    files.pinned_.model = std::filesystem::absolute(location.model, error);
    return files;
  }
  if (Exists(location.model)) {
    return Invalid(location.model, " is a file; give the folder that holds ", main_file);
  }
  if (!IsHubName(location.model)) {
    return absl::NotFoundError(absl::StrCat(
        "`", location.model, "` is neither a folder here nor a hub name like OWNER/MODEL"));
  }
  ASSIGN_OR_RETURN(HubOptions options, HubOptions::FromEnvironment());
  if (!location.download_directory.empty()) options.cache_directory = location.download_directory;
  ASSIGN_OR_RETURN(HubSnapshot snapshot, HubSnapshot::Resolve(std::move(options), location.model,
                                                              location.revision, main_file));
  files.pinned_.revision = snapshot.commit();
  files.hub_ = std::move(snapshot);
  return files;
}

absl::StatusOr<ModelFiles> ModelFiles::OpenForConfig(const ModelLocation& location) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(location.model, error)) return Open(location);
  const std::filesystem::path path = std::filesystem::absolute(location.model, error);
  ASSIGN_OR_RETURN(ModelFiles files, Open({.model = path.parent_path()}));
  files.config_file_ = path.filename();
  return files;
}

absl::StatusOr<std::string> ModelFiles::Fetch(const std::string& file) const {
  if (hub_) return hub_->Fetch(file);
  std::string path = absl::StrCat(pinned_.model, "/", file);
  if (Exists(path)) return path;
  if (std::error_code error; std::filesystem::is_symlink(path, error)) {
    return Invalid(path,
                   " is a link that leads nowhere; copy a folder of the Hugging Face cache with "
                   "`cp -rL`, or mount the whole cache");
  }
  return absl::NotFoundError(absl::StrCat(pinned_.model, " has no ", file));
}

absl::StatusOr<std::string> ModelFiles::Read(const std::string& file, size_t max_bytes) const {
  ASSIGN_OR_RETURN(const std::string path, Fetch(file));
  return ReadText(path, max_bytes);
}

absl::StatusOr<std::string> ModelFiles::ReadConfig(size_t max_bytes) const {
  absl::StatusOr<std::string> text = Read(config_file_, max_bytes);
  if (absl::IsNotFound(text.status())) RETURN_IF_ERROR(RefuseAdapter());
  return text;
}

absl::Status ModelFiles::RefuseAdapter() const {
  const absl::StatusOr<std::string> text = Read("adapter_config.json", kMaxIndexBytes);
  if (!text.ok()) return absl::OkStatus();
  const Json config = ParseJson(*text).value_or(Json());
  const Json* base = Find(config, "base_model_name_or_path");
  return Invalid(pinned_.model, " holds only a LoRA adapter; serve its base model",
                 base != nullptr ? " " + DumpJson(*base) : "",
                 " with --enable-lora --lora-modules NAME=", pinned_.model);
}

absl::StatusOr<std::optional<std::string>> ModelFiles::ReadIfPresent(const std::string& file,
                                                                     size_t max_bytes) const {
  const absl::StatusOr<std::string> path = Fetch(file);
  if (path.ok()) return ReadText(*path, max_bytes);
  if (MeansAbsent(path.status())) return std::nullopt;
  return hub_ && hub_->NothingIsKnownOf(file) ? WithOfflineAdvice(path.status()) : path.status();
}

absl::StatusOr<std::optional<std::string>> ModelFiles::ReadRareFile(const std::string& file,
                                                                    size_t max_bytes) const {
  if (!hub_ || hub_->IsCached(file)) return ReadIfPresent(file, max_bytes);
  const absl::StatusOr<std::string> path = Fetch(file);
  if (path.ok()) return ReadText(*path, max_bytes);
  if (MeansAbsent(path.status())) return std::nullopt;
  if (!hub_->NothingIsKnownOf(file)) return path.status();
  if (hub_->NothingIsKnownOf(kTokenizerFile) &&
      std::ranges::none_of(std::array{kTokenizerFile, kSingleFile, kIndexFile},
                           [&](const char* last) { return hub_->IsCached(last); })) {
    return WithOfflineAdvice(path.status());
  }
  LOG(WARNING) << pinned_.model << " is taken to have no " << file << ": "
               << path.status().message();
  return std::nullopt;
}

absl::StatusOr<std::vector<std::string>> ModelFiles::FetchWeights() const {
  const absl::StatusOr<std::string> single = Fetch(kSingleFile);
  if (single.ok()) return std::vector{*single};
  // If the hub has not said whether there is a single file, a model that is split over several
  // files may still be complete in the cache.
  if (!absl::IsNotFound(single.status()) && !(hub_ && hub_->IsCached(kIndexFile))) {
    return single.status();
  }
  const absl::StatusOr<std::string> index = Fetch(kIndexFile);
  if (absl::IsNotFound(index.status())) {
    RETURN_IF_ERROR(RefuseAdapter());
    return absl::NotFoundError(absl::StrCat(
        pinned_.model, " has neither ", kSingleFile, " nor ", kIndexFile,
        "; only safetensors weights are supported (--load-format dummy runs without any)"));
  }
  RETURN_IF_ERROR(index.status());
  ASSIGN_OR_RETURN(const std::set<std::string> names, ReadWeightFileNames(*index));
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(paths.emplace_back(), Fetch(name));
  }
  return paths;
}

}  // namespace shardwell

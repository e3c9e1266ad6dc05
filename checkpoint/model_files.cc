// Resolves a model's location, and finds its safetensors files through their index.
#include "checkpoint/model_files.h"

#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr char kSingleFile[] = "model.safetensors";
constexpr char kIndexFile[] = "model.safetensors.index.json";
constexpr size_t kMaxIndexBytes = size_t{64} << 20;

// Returns whether `status` says that the model lacks a file, or that an offline cache does.
bool IsAbsent(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
}

// Returns the names of the files that a safetensors index maps tensors to.
absl::StatusOr<std::set<std::string>> ReadWeightFileNames(const std::string& index_path) {
  ASSIGN_OR_RETURN(const Json index, ReadJsonObject(index_path, kMaxIndexBytes));
  const Json* map = Find(index, "weight_map");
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

}  // namespace

absl::StatusOr<ModelFiles> ModelFiles::Open(const ModelLocation& location) {
  ModelFiles files;
  files.pinned_ = location;
  std::error_code error;
  if (std::filesystem::is_directory(location.model, error)) {
    files.pinned_.model = std::filesystem::absolute(location.model, error);
    return files;
  }
  if (Exists(location.model)) {
    return Invalid(location.model, " is a file; give the folder that holds config.json");
  }
  if (!IsHubName(location.model)) {
    return absl::NotFoundError(absl::StrCat(
        "`", location.model, "` is neither a folder here nor a hub name like OWNER/MODEL"));
  }
  HubOptions options = HubOptions::FromEnvironment();
  if (!location.download_directory.empty()) options.cache_directory = location.download_directory;
  ASSIGN_OR_RETURN(HubSnapshot snapshot,
                   HubSnapshot::Resolve(std::move(options), location.model, location.revision));
  files.pinned_.revision = snapshot.commit();
  files.hub_ = std::move(snapshot);
  return files;
}

absl::StatusOr<std::string> ModelFiles::Fetch(const std::string& file) const {
  if (hub_) return hub_->Fetch(file);
  std::string path = absl::StrCat(pinned_.model, "/", file);
  if (!Exists(path)) return absl::NotFoundError(absl::StrCat(pinned_.model, " has no ", file));
  return path;
}

absl::StatusOr<std::string> ModelFiles::Read(const std::string& file, size_t max_bytes) const {
  ASSIGN_OR_RETURN(const std::string path, Fetch(file));
  return ReadFile(path, max_bytes);
}

absl::StatusOr<std::optional<std::string>> ModelFiles::ReadIfPresent(const std::string& file,
                                                                     size_t max_bytes) const {
  absl::StatusOr<std::string> text = Read(file, max_bytes);
  if (IsAbsent(text.status())) return std::nullopt;
  return text;
}

absl::StatusOr<std::vector<std::string>> ModelFiles::FetchWeights() const {
  const absl::StatusOr<std::string> single = Fetch(kSingleFile);
  if (single.ok()) return std::vector{*single};
  if (absl::IsDataLoss(single.status())) return single.status();
  // The index is tried even after a network error, because a model that is split over several files
  // may be complete in the cache.
  const absl::StatusOr<std::string> index = Fetch(kIndexFile);
  if (absl::IsNotFound(single.status()) && absl::IsNotFound(index.status())) {
    return absl::NotFoundError(absl::StrCat(
        pinned_.model, " has neither ", kSingleFile, " nor ", kIndexFile,
        "; only safetensors weights are supported (--load-format dummy runs without any)"));
  }
  if (!index.ok()) return absl::IsNotFound(single.status()) ? index.status() : single.status();
  ASSIGN_OR_RETURN(const std::set<std::string> names, ReadWeightFileNames(*index));
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(paths.emplace_back(), Fetch(name));
  }
  return paths;
}

}  // namespace shardwell

// Checks adapters' names, and holds the adapters to their limits.
#include "coordinator/api/adapter_registry.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/units.h"
#include "base/utf8.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/until_stopped.h"

namespace shardwell {
namespace {

// The metrics list adapters' names with commas between them.
bool IsAdapterName(std::string_view name) {
  const auto is_forbidden = [](char c) { return absl::ascii_iscntrl(c) || c == ','; };
  return !name.empty() && name.size() <= kMaxNameBytes && IsValidUtf8(name) &&
         std::ranges::none_of(name, is_forbidden);
}

// Returns a name that a client chose, as an error may quote it.
std::string Quoted(std::string_view name) {
  return absl::StrCat("`", ToValidUtf8(name.substr(0, kMaxNameBytes)), "`");
}

}  // namespace

absl::Status AdapterRegistry::CheckEnabled() const {
  if (options_.read != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this server takes no LoRA adapters; start it with --enable-lora");
}

absl::Status AdapterRegistry::CheckName(const v1::LoadLoraAdapterRequest& request) const {
  RETURN_IF_ERROR(CheckEnabled());
  const std::string& name = request.name();
  if (!IsAdapterName(name)) {
    return Invalid("an adapter's name must be 1 to ", kMaxNameBytes,
                   " bytes of text, with no comma or control character");
  }
  if (std::ranges::count(options_.model_names, name) > 0)
    return Invalid(Quoted(name), " is a name of the model; give the adapter another");
  if (!entries_.contains(name)) {
    if (entries_.size() < kMaxAdapters) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "the server has ", kMaxAdapters, " adapters, which is the limit; unload one first"));
  }
  if (request.replace()) return absl::OkStatus();
  return Invalid("the adapter ", Quoted(name),
                 " has already been loaded; unload it first, or set `load_inplace` (in gRPC, "
                 "`replace`)");
}

absl::StatusOr<v1::LoraAdapter> AdapterRegistry::Load(const v1::LoadLoraAdapterRequest& request,
                                                      const std::stop_token& stop) {
  {
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(CheckName(request));
  }
  ASSIGN_OR_RETURN(Packed packed,
                   RunUntilStopped(stop, std::bind_front(options_.read, request.path())));
  return Add(request, std::move(packed));
}

absl::StatusOr<v1::LoraAdapter> AdapterRegistry::Add(const v1::LoadLoraAdapterRequest& request,
                                                     Packed packed) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckName(request));
  if (packed->rank > options_.max_rank) {
    return Invalid("the adapter ", Quoted(request.name()), " has rank ", packed->rank,
                   ", which is above --max-lora-rank ", options_.max_rank,
                   "; start the server with a higher one");
  }
  uint64_t bytes = packed->bytes.size();
  for (const auto& [name, entry] : entries_) {
    if (name != request.name()) bytes += entry.packed->bytes.size();
  }
  if (bytes > options_.max_bytes) {
    return absl::FailedPreconditionError(
        absl::StrCat("with ", Quoted(request.name()), ", the adapters would take ",
                     FormatBytes(bytes), " of the coordinator's memory, and the limit is ",
                     FormatBytes(options_.max_bytes), "; unload some first"));
  }
  Entry& entry = entries_[request.name()];
  entry.description.set_name(request.name());
  entry.description.set_path(ToValidUtf8(request.path()));
  entry.description.set_digest(packed->digest);
  entry.description.set_rank(packed->rank);
  // An adapter that this replaces is freed with the argument, after the lock.
  entry.packed.swap(packed);
  return entry.description;
}

absl::StatusOr<v1::LoraAdapter> AdapterRegistry::Unload(std::string_view name) {
  RETURN_IF_ERROR(CheckEnabled());
  absl::ReleasableMutexLock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end())
    return absl::NotFoundError(absl::StrCat("no adapter is loaded as ", Quoted(name)));
  const auto removed = entries_.extract(found);
  lock.Release();
  return removed.mapped().description;
}

absl::StatusOr<AdapterRegistry::Packed> AdapterRegistry::Find(std::string_view name) const {
  if (name.empty() || std::ranges::count(options_.model_names, name) > 0) return nullptr;
  const absl::MutexLock lock(mutex_);
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second.packed;
  return UnknownModelError(name);
}

absl::Status AdapterRegistry::UnknownModelError(std::string_view name) const {
  return absl::NotFoundError(absl::StrCat(
      "the model ", Quoted(name), " does not exist; this server has `", options_.model_names[0],
      "`", options_.read == nullptr ? "" : ", and the adapters that /v1/models lists"));
}

std::vector<v1::LoraAdapter> AdapterRegistry::List() const {
  const absl::MutexLock lock(mutex_);
  std::vector<v1::LoraAdapter> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(entry.description);
  return all;
}

}  // namespace shardwell

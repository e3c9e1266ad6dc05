// The `cache ls`, `cache verify` and `cache gc` commands, which work on a store directly and need
// no server.
#include <cstdio>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"
#include "base/units.h"
#include "cache_store/format/shard_path.h"
#include "cache_store/objects/location.h"
#include "cache_store/objects/open_store.h"
#include "cache_store/upkeep/collector.h"
#include "cache_store/upkeep/inventory.h"
#include "cache_store/upkeep/verifier.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace shardwell {
namespace {

struct Options {
  std::string store;
  bool json = false;
  bool list_shards = false;
  bool remove = false;
  CollectOptions collect{.max_age = absl::ZeroDuration()};
};

// Returns a callback that prints a line at the start of each stage, and then at most one a second.
Progress ProgressOnStderr() {
  return [last = std::string(), at = absl::InfinitePast()](std::string_view stage, size_t done,
                                                           size_t total) mutable {
    if (stage == last && absl::Now() - at < absl::Seconds(1)) return;
    last = stage;
    at = absl::Now();
    absl::FPrintF(stderr, "%s: %d%s\n", stage, done, total > 0 ? absl::StrCat(" of ", total) : "");
  };
}

std::string FormatUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

// The totals of the shards that share a namespace, cache class, tensor-parallel size and numerics
// id.
struct Layout {
  std::set<std::string> blocks;
  size_t shards = 0;
  uint64_t bytes = 0;
  absl::Time last_used = absl::InfinitePast();
};

// Returns one JSON object for each Layout in the store.
JsonArray DescribeLayouts(const Inventory& inventory) {
  std::map<std::tuple<std::string, ShardClass, int, std::string>, Layout> layouts;
  for (const ObjectInfo& shard : inventory.shards) {
    const ShardAddress at = ShardAddress::Parse(shard.path).value();
    Layout& layout = layouts[{at.namespace_id, at.shard_class, at.writer.tp_size, at.numerics_id}];
    layout.blocks.insert(at.key);
    ++layout.shards;
    layout.bytes += shard.size;
    layout.last_used = std::max(layout.last_used, shard.modified);
  }
  JsonArray rows;
  for (const auto& [kind, layout] : layouts) {
    const auto& [namespace_id, shard_class, tp_size, numerics_id] = kind;
    rows.push_back({{"namespace", namespace_id},
                    {"class", NameOf(shard_class)},
                    {"tp_size", tp_size},
                    {"numerics_id", numerics_id},
                    {"blocks", layout.blocks.size()},
                    {"shards", layout.shards},
                    {"bytes", layout.bytes},
                    {"last_used", FormatUtc(layout.last_used)}});
  }
  return rows;
}

// Runs `cache ls`.
absl::Status List(ObjectStore& store, const Options& options) {
  ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(store, ProgressOnStderr()));
  JsonObject report = {{"shards", inventory.shards.size()},
                       {"bytes", inventory.shard_bytes},
                       {"temporary_files", inventory.temporaries.size()},
                       {"other_files", inventory.others},
                       {"layouts", DescribeLayouts(inventory)}};
  if (options.list_shards) report["files"] = JsonArray();
  for (size_t i = 0; options.list_shards && i < inventory.shards.size(); ++i) {
    const auto& [path, size, last_used] = inventory.shards[i];
    if (options.json) {
      report["files"].as_array().push_back(
          {{"path", path}, {"bytes", size}, {"last_used", FormatUtc(last_used)}});
    } else {
      PrintLineF("%s %10d %s", FormatUtc(last_used), size, path);
    }
  }
  if (options.json) {
    absl::PrintF("%s", JsonLine(std::move(report)));
    return absl::OkStatus();
  }
  PrintLineF("%-12s  %-6s %3s  %-16s %8s %8s %10s  %s", "namespace", "class", "tp", "numerics",
             "blocks", "shards", "size", "last used");
  for (const Json& row : report["layouts"].as_array()) {
    PrintLineF("%.12s  %-6s %3d  %-16s %8d %8d %10s  %s", row.at("namespace").as_string().c_str(),
               row.at("class").as_string().c_str(), row.at("tp_size").to_number<int>(),
               row.at("numerics_id").as_string().c_str(), row.at("blocks").to_number<size_t>(),
               row.at("shards").to_number<size_t>(),
               FormatBytes(row.at("bytes").to_number<uint64_t>()),
               row.at("last_used").as_string().c_str());
  }
  PrintLineF("%d shards, %s; %d temporary and %d other files", inventory.shards.size(),
             FormatBytes(inventory.shard_bytes), inventory.temporaries.size(), inventory.others);
  return absl::OkStatus();
}

// Runs `cache verify`. It fails if any shard is bad or unreadable.
absl::Status Verify(ObjectStore& store, const Options& options) {
  ASSIGN_OR_RETURN(const Verified found, VerifyStore(store, options.remove, ProgressOnStderr()));
  JsonObject report = {
      {"good", found.good}, {"good_bytes", found.good_bytes}, {"newer", found.newer}};
  for (const auto& [name, findings] :
       {std::pair("bad", &found.bad), std::pair("unreadable", &found.unreadable)}) {
    report[name] = JsonArray();
    for (const auto& [path, reason, removed] : *findings) {
      report[name].as_array().push_back({{"path", path}, {"reason", reason}, {"removed", removed}});
      if (!options.json) PrintLineF("%s %s: %s", removed ? "removed" : name, path, reason);
    }
  }
  if (options.json) {
    absl::PrintF("%s", JsonLine(std::move(report)));
  } else {
    PrintLineF("%d good (%s), %d bad, %d unreadable, %d of a newer format", found.good,
               FormatBytes(found.good_bytes), found.bad.size(), found.unreadable.size(),
               found.newer);
  }
  std::fflush(stdout);
  if (!found.bad.empty()) {
    return absl::DataLossError(absl::StrCat("bad shards: ", found.bad.size(),
                                            options.remove ? "" : "; --remove deletes them"));
  }
  if (found.unreadable.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("unreadable shards: ", found.unreadable.size()));
}

// Runs `cache gc`.
absl::Status CollectGarbage(ObjectStore& store, const Options& options) {
  CollectOptions limits = options.collect;
  if (limits.max_age == absl::ZeroDuration()) limits.max_age = absl::InfiniteDuration();
  limits.progress = ProgressOnStderr();
  ASSIGN_OR_RETURN(const Collected done, Collect(store, limits));
  if (options.json) {
    absl::PrintF("%s", JsonLine({{"dry_run", limits.dry_run},
                                 {"removed_shards", done.removed_shards},
                                 {"removed_bytes", done.removed_bytes},
                                 {"removed_temporary_files", done.removed_temporaries},
                                 {"left_alone", done.left_alone},
                                 {"shards", done.remaining_shards},
                                 {"bytes", done.remaining_bytes}}));
  } else {
    PrintLineF("%s %d shards (%s) and %d temporary files, leaving %d shards (%s)",
               limits.dry_run ? "would remove" : "removed", done.removed_shards,
               FormatBytes(done.removed_bytes), done.removed_temporaries, done.remaining_shards,
               FormatBytes(done.remaining_bytes));
    if (done.left_alone > 0) {
      PrintLineF("%d are newer or damaged, and were left; see `shardwell cache verify`",
                 done.left_alone);
    }
  }
  std::fflush(stdout);
  return done.first_error;
}

using Job = absl::Status (*)(ObjectStore&, const Options&);

// Declares the flags that the three commands share. The returned function opens the store and runs
// `job` on it.
std::function<absl::Status()> Define(Flags& flags, const std::shared_ptr<Options>& options,
                                     Job job) {
  flags.Add("STORE", &options->store, "A directory, or s3://BUCKET/PREFIX");
  flags.Add("--json", &options->json, "Print one JSON object");
  return [options, job]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<S3Location> s3, ParseStoreLocation(options->store));
    if (!s3 && !Exists(options->store + "/")) return Invalid(options->store, " is not a directory");
    ASSIGN_OR_RETURN(const std::unique_ptr<ObjectStore> store, OpenStore(options->store));
    return job(*store, *options);
  };
}

std::function<absl::Status()> DefineList(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Add("--shards", &options->list_shards, "List every shard too");
  return Define(flags, options, List);
}

std::function<absl::Status()> DefineVerify(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Add("--remove", &options->remove, "Delete the bad shards");
  return Define(flags, options, Verify);
}

std::function<absl::Status()> DefineCollect(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.AddBytes("--cache-store-size", &options->collect.max_bytes,
                 "Delete the least recently used blocks beyond this size; no limit by default");
  flags.AddDuration("--cache-store-max-age", &options->collect.max_age,
                    "Delete the blocks unused for this long; no limit by default");
  flags.Add("--dry-run", &options->collect.dry_run, "Only report what would be deleted");
  return Define(flags, options, CollectGarbage);
}

}  // namespace

const Command kCache{"cache", "Inspect or clean a store, even while servers use it",
                     "shardwell cache ls ~/.cache/shardwell/store", nullptr};
const Command kCacheLs{"cache ls", "Show what a store holds",
                       "shardwell cache ls s3://bucket/prefix --json", DefineList};
const Command kCacheVerify{"cache verify", "Check every shard, and name the bad ones",
                           "shardwell cache verify /mnt/store --remove", DefineVerify};
const Command kCacheGc{"cache gc", "Delete abandoned files, and blocks beyond a size or an age",
                       "shardwell cache gc /mnt/store --cache-store-size 50GiB", DefineCollect};

}  // namespace shardwell
